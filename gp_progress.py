"""The progress bar of every long loop."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(
    iterable: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    description: str,
    enabled: bool = True,
) -> tqdm:
    """A bar that appears once a loop has run for a second, and is erased when it ends."""
    options = {"total": total, "desc": description, "leave": False, "delay": 1}
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar(iterable, disable=not enabled, mininterval=0.5, **options)
    # None hides the bar when standard error is a file or a pipe.
    return tqdm(iterable, disable=None if enabled else True, **options)


class _NotebookBar(tqdm):
    """Draws in a display of its own and empties it, since printed text would stay in the file."""

    _handle: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        from IPython.display import display

        bundle = {"text/plain": "" if msg == "" else str(self)}
        if self._handle:
            self._handle.update(bundle, raw=True)
        elif msg != "":
            self._handle = display(bundle, raw=True, display_id=True)
        return False  # tells tqdm that there is no terminal line to return to
