"""The inner search: which valid rows have the lowest cost?

Cheap candidates pick the starts, gradients refine the numbers, and moves to neighbours settle the
integers and choices.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bo_space import Space
from gpbo.core.linalg import pad_rows
from gpbo.tuning.acquisition import Acquisition, Beliefs, cost
from gpbo.tuning.surrogate import Surrogate

BATCH = 510  # points are scored in batches of one size, which needs one compilation
FAMILY_SIZE = BATCH // 3  # three families of candidates fill one batch
STARTS_PER_FAMILY = 3
DESCENT_STEPS = 25
CLIMB_STEPS = 4


class InnerSearch:
    """The search for one acquisition, compiled when first used."""

    def __init__(self, acquisition: Acquisition) -> None:
        self._cost = jax.jit(partial(cost, acquisition))
        self._descend = jax.jit(partial(_descend, acquisition))

    def ranked_rows(
        self, space: Space, beliefs: Beliefs, surrogate: Surrogate, rng: np.random.Generator
    ) -> np.ndarray:
        """Valid rows, lowest cost first. The runners-up serve when the winner was already tried."""
        is_choice = space.n_options > 0
        # Steps are measured in length scales, and are never taken along a choice.
        reach = np.where(is_choice, 0.0, np.minimum(surrogate.kernel.scales[1:], 1.0))
        families = _candidates(space, surrogate.ranked, reach, rng)
        candidates = np.vstack(list(families))
        costs = self._costs(beliefs, candidates)

        # Each family supplies starts, so that the near ones cannot crowd out the far ones.
        leaders = np.argsort(costs.reshape(families.shape[:2]))[:, :STARTS_PER_FAMILY]
        starts = np.vstack([family[best] for family, best in zip(families, leaders, strict=True)])
        finalists, end_costs = map(np.asarray, self._descend(beliefs, starts, reach))
        if not space.is_continuous.all():
            finalists, end_costs = self._settle(space, beliefs, finalists)

        costs = np.r_[end_costs, costs]
        if np.isnan(costs).all():
            raise ValueError("The acquisition is NaN everywhere, so no point can be chosen.")
        return np.vstack([finalists, candidates])[np.argsort(costs, kind="stable")]

    def _costs(self, beliefs: Beliefs, points: np.ndarray) -> np.ndarray:
        batches = (pad_rows(points[k : k + BATCH], BATCH) for k in range(0, len(points), BATCH))
        return np.concatenate([self._cost(beliefs, batch) for batch in batches])[: len(points)]

    def _settle(
        self, space: Space, beliefs: Beliefs, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Round the rows, then move the best to a better neighbour for as long as it has one."""
        rows = space.snap(rows)
        costs = self._costs(beliefs, rows)
        for _ in range(CLIMB_STEPS):
            leader = costs.argmin()
            neighbours = space.neighbours(rows[leader])
            rows = np.vstack([rows, neighbours])
            costs = np.r_[costs, self._costs(beliefs, neighbours)]
            if costs.argmin() == leader:
                break
        return rows, costs


def _candidates(
    space: Space, ranked: np.ndarray, reach: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Three families of valid rows, as (3, FAMILY_SIZE, d)."""
    shape = count, d = FAMILY_SIZE, len(reach)
    anywhere = space.from_unit(rng.random(shape))
    good = ranked[np.minimum(rng.geometric(0.4, count), len(ranked)) - 1]  # the best most often

    # A good row moved a little in all its numbers, by steps of many sizes.
    sizes = 10 ** rng.uniform(-2.5, -0.3, (count, 1))
    nudged = good + sizes * reach * rng.standard_normal(shape)

    # A good row with one parameter, sometimes more, drawn afresh: a jump to another basin.
    redraw = rng.random(shape) < 0.5 / d
    redraw[np.arange(count), rng.integers(d, size=count)] = True
    return space.snap(np.stack([anywhere, nudged, np.where(redraw, anywhere, good)]))


class _Descent(NamedTuple):
    points: Array
    costs: Array
    slopes: Array  # per length scale
    rates: Array


def _descend(
    acquisition: Acquisition, beliefs: Beliefs, starts: Array, reach: Array
) -> tuple[Array, Array]:
    """Projected gradient descent from all starts at once, each at its own Barzilai–Borwein rate.

    Integers move as if they were real. Returns the end points and their costs.
    """

    def step(index: Array, state: _Descent) -> _Descent:
        points = jnp.clip(state.points - state.rates[:, None] * reach * state.slopes, 0.0, 1.0)
        points = jnp.where(reach > 0, points, starts)
        # Each cost depends on its own point alone, so one backward pass gives every gradient.
        costs, pull_back = jax.vjp(partial(cost, acquisition, beliefs), points)
        slopes = reach * pull_back(jnp.ones_like(costs))[0]
        improved = costs < state.costs

        move = (points - state.points) / jnp.where(reach > 0, reach, 1.0)
        bend = jnp.sum(move * (slopes - state.slopes), axis=1)
        rates = jnp.where(bend > 0, jnp.sum(move**2, axis=1) / bend, 4 * state.rates)
        rates = jnp.where(improved, jnp.minimum(rates, 100 * state.rates), state.rates / 4)
        first_rates = 0.03 / (jnp.linalg.norm(slopes, axis=1) + 1e-100)
        return _Descent(
            jnp.where(improved[:, None], points, state.points),
            jnp.where(improved, costs, state.costs),
            jnp.where(improved[:, None], slopes, state.slopes),
            jnp.where(index == 0, first_rates, rates),
        )

    # At a rate of zero the first step only evaluates the starts, so the cost is compiled once.
    zeros = jnp.zeros(len(starts))
    end = jax.lax.fori_loop(
        0, DESCENT_STEPS, step, _Descent(starts, zeros + jnp.inf, jnp.zeros_like(starts), zeros)
    )
    return end.points, end.costs
