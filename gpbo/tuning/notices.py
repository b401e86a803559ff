"""One-line messages from a study to the person running it."""

import sys


def notify(message: str) -> None:
    """Write a line to standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)
