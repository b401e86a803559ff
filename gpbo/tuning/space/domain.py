"""The points that may be suggested: those of a space that the user's rule admits."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpbo.tuning.space.encoding import Params, Space

Rule = Callable[[Params], object]

FEW = 4096  # points, which are quicker to score one by one than to search
MOST_JUDGED = 100_000  # points, in the search for some that a rule admits
POOL_SIZE = 256


def is_admitted(rule: Rule, params: Params) -> bool:
    """The rule's verdict on a point, which it may change."""
    try:
        return bool(rule(params))
    except Exception as error:
        error.add_note(f"The rule `allowed` raised this at {params}.")
        raise


def fits(space: Space, params: Params) -> bool:
    """Whether a result has just the parameters that apply, as one of a dropped branch may not."""
    try:
        return space.validate({}, defaults=params).keys() == params.keys()
    except (TypeError, ValueError):
        return False


class Domain:
    """Draws valid rows, and keeps the rows of a search within the rule."""

    def __init__(self, space: Space, rule: Rule | None = None, seed: int = 0) -> None:
        self.space = space
        self.rule = rule
        self._seed = seed

    def admits(self, rows: np.ndarray) -> np.ndarray:
        """The rule's verdict on each of (n, d) valid rows."""
        if self.rule is None:
            return np.ones(len(rows), bool)
        return np.array([is_admitted(self.rule, p) for p in self.space.decode_all(rows)], bool)

    @cached_property
    def listed(self) -> np.ndarray | None:
        """Every admitted row, if the space is small enough to go through."""
        rows = self.space.all_rows(FEW if self.rule is None else MOST_JUDGED)
        if rows is None:
            return None
        admitted = rows[self.admits(rows)]
        if not len(admitted):
            raise ValueError(
                f"The rule `allowed` admits none of the space's {len(rows):,} points. It must "
                "return True for a point that can be tried."
            )
        return admitted

    @property
    def is_scored_whole(self) -> bool:
        """Whether the best point is found by scoring all of `listed`."""
        return self.listed is not None and (self.space.is_table or len(self.listed) <= FEW)

    def draw(self, count: int, rng: np.random.Generator, known: np.ndarray) -> np.ndarray:
        """Admitted rows from all over. Any among the `known` rows help where they are rare."""
        if self.listed is not None:
            return self.listed[rng.integers(len(self.listed), size=count)]
        rows = self.space.from_unit(rng.random((count, self.space.width)))
        if self.rule is None:
            return rows
        pool = self._pool
        if len(pool) < POOL_SIZE:
            known = self.space.snap(known)
            pool = np.vstack([pool, known[self.admits(known)]])
        if not len(pool):
            raise ValueError(
                f"The rule `allowed` admits none of {MOST_JUDGED:,} random points. It must return "
                "True for a point that can be tried. If those are that rare, narrow the space or "
                "name one with start=; for shares of a fixed total, use a Mixture."
            )
        # The fewer are known, the nearer to one of them the next must be sought.
        return self.retreat(rows, rng.choice(pool, count), halvings=max(3, 24 - len(pool)))

    def retreat(self, rows: np.ndarray, anchors: np.ndarray, halvings: int) -> np.ndarray:
        """Move each row that the rule refuses toward its admitted anchor, up to the rule's edge."""
        refused = ~self.admits(rows)
        if not refused.any():
            return rows
        inner, outer = anchors[refused], rows[refused]
        for _ in range(halvings):
            middle = self.space.snap(np.where(self.space.n_options, inner, (inner + outer) / 2))
            admitted = self.admits(middle)[:, None]
            inner, outer = np.where(admitted, middle, inner), np.where(admitted, outer, middle)
        rows = rows.copy()
        rows[refused] = inner
        return rows

    @cached_property
    def _pool(self) -> np.ndarray:
        """Admitted rows among random ones, found once."""
        rng, pool = np.random.default_rng(self._seed), np.empty((0, self.space.width))
        for _ in range(MOST_JUDGED // 1000):
            rows = self.space.from_unit(rng.random((1000, self.space.width)))
            pool = np.vstack([pool, rows[self.admits(rows)]])
            if len(pool) >= POOL_SIZE:
                break
        return pool
