"""Ctrl-C, which must reach the user's program as a KeyboardInterrupt."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def ctrl_c(*, hold: bool) -> Iterator[Callable[[], None]]:
    """Make sure that Ctrl-C inside the block is raised, at the latest when the block ends.

    Python drops an exception from a garbage-collection callback, which JAX installs, and compiled
    code turns one into an error of its own. With `hold`, the block is not interrupted at all: JAX's
    import and compiler do not survive that. The function that is yielded raises any Ctrl-C so far.
    """
    previous, is_pressed = signal.getsignal(signal.SIGINT), False

    def handle(*arguments: object) -> None:
        nonlocal is_pressed
        try:
            previous(*arguments)  # type: ignore[misc, operator, arg-type]
        except KeyboardInterrupt:
            is_pressed = True
            if not hold:
                raise

    def check() -> None:
        if is_pressed:
            raise KeyboardInterrupt

    try:
        if callable(previous) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handle)
        yield check
    except Exception:
        check()
        raise
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)
    check()
