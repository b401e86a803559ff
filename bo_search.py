"""The inner search: which valid rows have the lowest cost?

Cheap candidates pick the starts, gradients refine the numbers, and moves to neighbours settle the
integers and choices.
"""

import numpy as np

from bo_acquisition import Cost
from bo_model import Fit
from bo_space import Space

DESCENT_STEPS = 25
CLIMB_STEPS = 4


def ranked_rows(space: Space, cost: Cost, fit: Fit, rng: np.random.Generator) -> np.ndarray:
    """Valid rows, lowest cost first. The runners-up serve when the winner was already tried."""
    # Steps are measured in length scales, and are never taken along a choice.
    reach = np.where(space.n_options > 0, 0.0, np.minimum(fit.length_scales, 1.0))
    families = [
        (space.from_unit(rng.random((128, len(reach)))), 2),
        (_nudged(space, _good_rows(fit, 192, rng), reach, rng), 3),
        (_redrawn(space, _good_rows(fit, 192, rng), rng), 3),
    ]
    candidates = np.vstack([family for family, _ in families])
    costs = cost(candidates)

    # Each family supplies starts, so that the near ones cannot crowd out the far ones.
    parts = np.split(costs, np.cumsum([len(family) for family, _ in families[:-1]]))
    starts = [rows[np.argsort(part)[:k]] for (rows, k), part in zip(families, parts, strict=True)]
    finalists, final_costs = _descend(space, cost, np.vstack(starts), reach)
    if not space.is_continuous.all():
        finalists, final_costs = _settle(space, cost, finalists)
    order = np.argsort(np.r_[final_costs, costs], kind="stable")
    return np.vstack([finalists, candidates])[order]


def _good_rows(fit: Fit, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws from the best few results, the best most often."""
    return fit.ranked[np.minimum(rng.geometric(0.4, count), len(fit.ranked)) - 1]


def _nudged(
    space: Space, rows: np.ndarray, reach: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each row moved a little in all its numbers, by steps of many sizes."""
    sizes = 10 ** rng.uniform(-2.5, -0.3, (len(rows), 1))
    return space.snap(_inside(space, rows + sizes * reach * rng.standard_normal(rows.shape)))


def _redrawn(space: Space, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row with one parameter, sometimes more, drawn afresh: a jump to another basin."""
    count, d = rows.shape
    redraw = rng.random(rows.shape) < 0.5 / d
    redraw[np.arange(count), rng.integers(d, size=count)] = True
    return space.snap(np.where(redraw, space.from_unit(rng.random(rows.shape)), rows))


def _inside(space: Space, rows: np.ndarray) -> np.ndarray:
    return np.clip(rows, 0.0, np.maximum(space.n_options - 1, 1))


def _descend(
    space: Space, cost: Cost, rows: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Projected gradient descent from all rows at once, each with its own Barzilai–Borwein rate.

    Integers move as if they were real. Returns the end points and their costs.
    """
    costs, slopes = cost.with_slopes(rows)
    rates = 0.03 / (np.linalg.norm(slopes * reach, axis=1) + 1e-12)
    unit = np.where(reach > 0, reach, 1.0)
    for _ in range(DESCENT_STEPS if reach.any() else 0):
        moved = _inside(space, rows - rates[:, None] * reach**2 * slopes)
        new_costs, new_slopes = cost.with_slopes(moved)
        improved = new_costs < costs

        step = moved - rows
        length = np.sum((step / unit) ** 2, axis=1)
        bend = np.sum(step * (new_slopes - slopes), axis=1)
        secant_rates = np.divide(length, bend, out=4 * rates, where=bend > 1e-100)
        rates = np.where(improved, np.minimum(secant_rates, 100 * rates), rates / 4)

        rows = np.where(improved[:, None], moved, rows)
        slopes = np.where(improved[:, None], new_slopes, slopes)
        costs = np.where(improved, new_costs, costs)
    return rows, costs


def _settle(space: Space, cost: Cost, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round the rows, then move the best to a better neighbour for as long as it has one."""
    rows = space.snap(rows)
    costs, _ = cost.with_slopes(rows)
    for _ in range(CLIMB_STEPS):
        leader = costs.argmin()
        neighbours = space.neighbours(rows[leader])
        rows, costs = np.vstack([rows, neighbours]), np.r_[costs, cost(neighbours)]
        if costs.argmin() == leader:
            break
    return rows, costs
