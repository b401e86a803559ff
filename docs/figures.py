"""Renew the manual's pictures: `python docs/figures.py`, or with the pages to renew.

A picture that directly follows a block of code is the figure that this block draws, when the page's
code is run from the top.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

BLOCK = re.compile(r"^```python\n(.*?)```\n(?:\n!\[[^]]*\]\((images/[^)]+)\))?", re.S | re.M)


def renew(page: Path) -> None:
    """Run the page as far as its last picture."""
    blocks, names = BLOCK.findall(page.read_text("utf-8")), {"__name__": "__main__"}
    last = max((k for k, (_, picture) in enumerate(blocks) if picture), default=-1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code, picture in blocks[: last + 1]:
            exec(code, names)
            if picture:
                plt.savefig(page.parent / picture, dpi=90)
            plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for page in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.md")):
        renew(Path(page).resolve())
