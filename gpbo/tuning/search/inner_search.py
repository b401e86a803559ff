"""The inner search: which valid rows have the lowest cost?

Cheap candidates pick the options and the starts, and gradients refine the numbers. A space of few
points, or a table of them, is simply scored whole.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.compilation import quick_jit
from gpbo.core.linalg import pad_rows
from gpbo.tuning.search.acquisition import Acquisition, Posteriors, cost
from gpbo.tuning.search.modeller import Leads
from gpbo.tuning.space.domain import FEW, Domain
from gpbo.tuning.space.encoding import Space

BATCH = 510  # points are scored in batches of one size, which needs one compilation
FAMILY_SIZE = BATCH // 3  # three families of candidates fill one batch
STARTS_PER_FAMILY = 3
DESCENT_STEPS = 25
EDGE_ROUNDS, EDGE_POINTS, EDGE_HALVINGS = 3, 32, 16


class InnerSearch:
    """The search for one acquisition, compiled when first used."""

    def __init__(self, acquisition: Acquisition) -> None:
        self._cost = quick_jit(partial(cost, acquisition))
        self._descend = quick_jit(partial(_descend, acquisition))

    def ranked_rows(
        self, domain: Domain, posteriors: Posteriors, leads: Leads, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Valid rows and their costs, lowest first. The runners-up serve if the winner is taken."""
        if domain.listed is not None and (domain.space.is_table or len(domain.listed) <= FEW):
            rows, costs = domain.listed, self._costs(posteriors, domain.listed)
        else:
            rows, costs = self._search(domain, posteriors, leads, rng)
        if np.isnan(costs).all():
            raise ValueError("The acquisition is NaN everywhere, so no point can be chosen.")
        order = np.argsort(costs, kind="stable")
        return rows[order], costs[order]

    def promising_row(
        self,
        domain: Domain,
        posteriors: Posteriors,
        leads: Leads,
        row: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """This row, or a candidate that beats it, for a fraction of a search's time."""
        candidates = np.vstack([row, *_candidates(domain, leads, rng)])[:BATCH]
        return candidates[np.argsort(self._costs(posteriors, candidates), kind="stable")[0]]

    def _search(
        self, domain: Domain, posteriors: Posteriors, leads: Leads, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        space = domain.space
        families = _candidates(domain, leads, rng)
        candidates = np.vstack(list(families))
        costs = self._costs(posteriors, candidates)

        # Each family supplies starts, so that the near ones cannot crowd out the far ones.
        leaders = np.argsort(costs.reshape(families.shape[:2]))[:, :STARTS_PER_FAMILY]
        starts = np.vstack([family[best] for family, best in zip(families, leaders, strict=True)])
        reach = leads.reach * space.is_active(starts)
        rows, end_costs = self._descend(posteriors, starts, reach, _siblings(space))
        if domain.rule is not None or not space.is_continuous.all():
            ends = space.snap(rows)
            rows = domain.retreat(ends, starts, EDGE_HALVINGS)
            is_at_edge = (rows != ends).any(axis=1)
            if (on_face := domain.is_on_face(starts) & is_at_edge[:, None]).any():
                # The rule may admit that face alone, so descend within it too.
                ends = self._descend(posteriors, starts, reach * ~on_face, _siblings(space))[0]
                rows = np.vstack([rows, domain.retreat(space.snap(ends), starts, EDGE_HALVINGS)])
            end_costs = self._costs(posteriors, rows)
            for _ in range(EDGE_ROUNDS if is_at_edge.any() else 0):
                moved = _along_edge(domain, rows[end_costs.argmin()], families[0], leads.reach, rng)
                rows = np.vstack([rows, moved])
                end_costs = np.r_[end_costs, self._costs(posteriors, moved)]
        return np.vstack([rows, candidates]), np.r_[end_costs, costs]

    def _costs(self, posteriors: Posteriors, points: np.ndarray) -> np.ndarray:
        batches = (pad_rows(points[k : k + BATCH], BATCH) for k in range(0, len(points), BATCH))
        costs = [self._cost(posteriors, batch) for batch in batches]
        return np.concatenate([np.empty(0), *costs])[: len(points)]


def _candidates(domain: Domain, leads: Leads, rng: np.random.Generator) -> np.ndarray:
    """Three families of admitted rows, as (3, FAMILY_SIZE, d)."""
    space = domain.space
    anywhere = domain.draw(FAMILY_SIZE, rng, leads.rows)
    good = space.snap(rng.choice(leads.rows, FAMILY_SIZE, p=leads.weights))
    good = domain.retreat(good, anywhere, halvings=0)
    near = map(space.snap, (_nudged(good, leads.reach, rng), _jumped(space, good, anywhere, rng)))
    return np.stack([anywhere, *(domain.retreat(rows, good, halvings=2) for rows in near)])


def _jumped(
    space: Space, good: np.ndarray, anywhere: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Good rows with one parameter, sometimes more, from anywhere or from another good row."""
    count, d = good.shape
    redraw = rng.random((count, d)) < 0.5 / d
    redraw[np.arange(count), rng.integers(d, size=count)] = True
    others = np.where(rng.random((count, 1)) < 0.25, rng.permutation(good), anywhere)
    return np.where(space.is_active(good), np.where(redraw, others, good), anywhere)


def _nudged(rows: np.ndarray, reach: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows moved a little in all their numbers, by steps of many sizes."""
    sizes = 10 ** rng.uniform(-2.5, -0.3, (len(rows), 1))
    return rows + sizes * reach * rng.standard_normal(rows.shape)


def _along_edge(
    domain: Domain, row: np.ndarray, others: np.ndarray, reach: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Admitted rows near one on the rule's edge, many of them on that edge too.

    A rule has no slope to follow. A step across the edge comes back at another place, since it
    retreats toward an admitted row far away.
    """
    space, here = domain.space, np.tile(row, (EDGE_POINTS, 1))
    far = space.snap(np.where(space.n_options, row, rng.choice(others, EDGE_POINTS)))
    anchors = domain.retreat(far, here, halvings=0)
    return domain.retreat(space.snap(_nudged(here, reach, rng)), anchors, EDGE_HALVINGS)


def _siblings(space: Space) -> np.ndarray:
    """(d, d): 1 between the shares of one mixture, and otherwise 0."""
    siblings = np.zeros((space.width, space.width))
    for column in space.columns.values():
        siblings[column, column] = isinstance(column, slice)
    return siblings


class _Descent(NamedTuple):
    points: Array
    costs: Array
    slopes: Array  # per length scale
    rates: Array


def _descend(
    acquisition: Acquisition, posteriors: Posteriors, starts: Array, reach: Array, siblings: Array
) -> tuple[Array, Array]:
    """Projected gradient descent from all starts at once, each at its own Barzilai–Borwein rate.

    Integers move as if they were real. Returns the end points and their costs.
    """

    def in_total(points: Array) -> Array:
        return points / jnp.where(siblings.any(axis=0), points @ siblings + 1e-300, 1.0)

    def step(index: Array, state: _Descent) -> _Descent:
        points = jnp.clip(state.points - state.rates[:, None] * reach * state.slopes, 0.0, 1.0)
        points = in_total(jnp.where(reach > 0, points, starts))
        # Each cost depends on its own point alone, so one backward pass gives every gradient.
        costs, pull_back = jax.vjp(lambda x: cost(acquisition, posteriors, in_total(x)), points)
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
