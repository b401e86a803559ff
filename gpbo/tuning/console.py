"""One-line notices to the person who runs a study."""

import sys

from tqdm import tqdm


def notify(message: str) -> None:
    """Write a line to standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)
