"""How the notebooks show their checks and figures."""

import os

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def check(claim: str, holds: object, *, simulated: bool = False) -> None:
    """Print whether a claim of the text holds, without stopping a reader who changed something.

    With `GPBO_STRICT=1`, as in CI, a claim that fails is an error. Pass `simulated` with a claim
    about a real data set: a run on its simulated stand-in cannot test it.
    """
    if simulated:
        print(f"– not applicable to simulated data: {claim}")
        return
    print(f"✓ {claim}" if holds else f"✗ DOES NOT HOLD: {claim}")
    if not holds and os.environ.get("GPBO_STRICT") == "1":
        raise AssertionError(f"This no longer holds: {claim}")


def show(figure: Figure, *, simulated: bool = False) -> None:
    """Show a figure, stamped if it was drawn from simulated data."""
    if simulated:
        style = {"fontsize": 48, "color": "red", "alpha": 0.25, "rotation": 15}
        figure.text(0.5, 0.5, "simulated", ha="center", va="center", fontdict=style)
    plt.show()
