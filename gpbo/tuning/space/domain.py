"""The points that may be suggested: those of a space that the user's rule admits.

A rule such as `a == 0 or b == 0` admits only faces of the space: rows with some numbers exactly at
zero or at a bound. No random row lies on one, so they are drawn, and moved along, on purpose.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpbo.tuning.space.encoding import Params, Space

Rule = Callable[[Params], object]

FEW = 4096  # points, which are quicker to score one by one than to search
MOST_JUDGED = 100_000  # points, in the search for some that a rule admits
JUDGED_ON_FACES = 20_000  # of those
POOL_SIZE = 256
MOST_RELEASES = 64  # turns, in which the coordinates that need not be on a face are freed
NONE_ADMITTED = (
    f"The rule `allowed` admits none of {MOST_JUDGED:,} random points. It must return True for a "
    "point that can be tried. If those are that rare, narrow the space or name one with start=. It "
    "can ask for an exact value only at zero or a bound: use a Choice for others, and a Mixture "
    "for shares of a fixed total."
)


def is_admitted(rule: Rule, params: Params) -> bool:
    """The rule's verdict on a point, which it may change."""
    try:
        return bool(rule(params))
    except Exception as error:
        error.add_note(f"The rule `allowed` raised this at {params}.")
        raise


def fits(space: Space, params: Params) -> bool:
    """Whether a result has just the parameters that apply, as one of a dropped branch may not."""
    if space.is_listed(params):
        return True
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
        self._verdicts: dict[bytes, bool] = {}
        self._faces = np.hstack([np.empty((3, 0)), *(space[name].faces for name in space.columns)])

    def admits(self, rows: np.ndarray) -> np.ndarray:
        """The rule's verdict on each of (n, d) valid rows."""
        if self.rule is None:
            return np.ones(len(rows), bool)
        return np.array([is_admitted(self.rule, p) for p in self.space.decode_all(rows)], bool)

    def is_eligible(self, rows: np.ndarray) -> np.ndarray:
        """Whether the row of each result lies where suggestions may go. Each is judged once."""
        new = rows[[row.tobytes() not in self._verdicts for row in rows]]
        verdicts = self.admits(new if self.space.is_table else self.space.snap(new))
        self._verdicts.update(zip((row.tobytes() for row in new), verdicts, strict=True))
        return self.space.is_inside(rows) & [self._verdicts[row.tobytes()] for row in rows]

    def is_on_face(self, rows: np.ndarray) -> np.ndarray:
        """Which coordinates of (n, d) rows are at zero or a bound; none if the rule has no need."""
        is_exact = (rows[:, None] == self._faces).any(axis=1) & self.space.is_active(rows)
        return is_exact & (len(self._on_faces) > 0)

    @cached_property
    def listed(self) -> np.ndarray | None:
        """Every admitted row, if the space is small enough to go through."""
        rows = self.space.all_rows(FEW if self.rule is None else MOST_JUDGED)
        if rows is None:
            return None
        admitted = rows[self.admits(rows)]
        if not len(admitted) and self.space.held:
            nothing = "The rule `allowed` admits no point" if len(rows) else "No candidate is"
            raise ValueError(f"{nothing} at {self.space.held}. Fix other values.")
        if not len(admitted):
            raise ValueError(
                f"The rule `allowed` admits none of the space's {len(rows):,} points. It must "
                "return True for a point that can be tried."
            )
        return admitted

    def draw(self, count: int, rng: np.random.Generator, known: np.ndarray) -> np.ndarray:
        """Admitted rows from all over. Any among the `known` rows help where they are rare."""
        if self.listed is not None:
            return self.listed[rng.integers(len(self.listed), size=count)]
        rows = self.space.from_unit(rng.random((count, self.space.width)))
        if self.rule is None:
            return rows
        pool = self.pool
        if len(pool) < POOL_SIZE:
            known = self.space.snap(known)
            pool = np.vstack([pool, known[self.admits(known)]])
        if not len(pool) and self.space.held:
            raise ValueError(
                f"The rule `allowed` admits none of {MOST_JUDGED:,} random points at "
                f"{self.space.held}. Fix other values."
            )
        if not len(pool):
            raise ValueError(NONE_ADMITTED)
        # The fewer are known, the nearer to one of them the next must be sought.
        return self.retreat(rows, rng.choice(pool, count), halvings=max(3, 24 - len(pool)))

    def retreat(self, rows: np.ndarray, anchors: np.ndarray, halvings: int) -> np.ndarray:
        """Move each row that the rule refuses toward its admitted anchor, up to the rule's edge.

        It goes straight there or by way of the anchor's face, whichever ends nearer to it.
        """
        refused = ~self.admits(rows)
        if not refused.any():
            return rows
        inner, outer = anchors[refused], rows[refused]
        ends = self._bisect(inner, outer, halvings)
        if len(some := np.flatnonzero((on_face := self.is_on_face(inner)).any(axis=1))):
            projected = self.space.snap(np.where(on_face, inner, outer)[some])
            out = ~self.admits(projected)
            projected[out] = self._bisect(inner[some][out], projected[out], halvings)
            gaps = np.abs([projected, ends[some]] - outer[some]).clip(max=1) ** 2
            is_nearer = np.less(*gaps.sum(axis=2))
            ends[some[is_nearer]] = projected[is_nearer]
        rows = rows.copy()
        rows[refused] = ends
        return rows

    def _bisect(self, inner: np.ndarray, outer: np.ndarray, halvings: int) -> np.ndarray:
        for _ in range(halvings if len(inner) else 0):
            middle = self.space.snap(np.where(self.space.n_options, inner, (inner + outer) / 2))
            admitted = self.admits(middle)[:, None]
            inner, outer = np.where(admitted, middle, inner), np.where(admitted, outer, middle)
        return inner.copy()

    @cached_property
    def pool(self) -> np.ndarray:
        """Admitted rows among random ones, inside and on faces, found once."""
        return np.vstack([self._inside, self._on_faces])

    @cached_property
    def _inside(self) -> np.ndarray:
        rng, found = np.random.default_rng(self._seed), np.empty((0, self.space.width))
        for _ in range((MOST_JUDGED - JUDGED_ON_FACES) // 1000):
            rows = self.space.from_unit(rng.random((1000, self.space.width)))
            found = np.vstack([found, rows[self.admits(rows)]])
            if len(found) >= POOL_SIZE:
                break
        return found

    @cached_property
    def _on_faces(self) -> np.ndarray:
        """Admitted rows on those faces that are more than the boundary of what is inside."""
        rng, d = np.random.default_rng([self._seed, 1]), self.space.width
        rows = faces = np.empty((0, d))
        if self.rule is None or self.listed is not None:
            return rows

        def moved(rows: np.ndarray, faces: np.ndarray) -> np.ndarray:
            return self.space.snap(np.where(np.isnan(faces), rows, faces))

        for _ in range(JUDGED_ON_FACES // 1000):
            drawn = self.space.from_unit(rng.random((1000, d))), self._random_faces(1000, rng)
            kept = self.admits(moved(*drawn))
            rows, faces = np.vstack([rows, drawn[0][kept]]), np.vstack([faces, drawn[1][kept]])
            if len(rows) >= POOL_SIZE:
                break
        if len(self._inside):
            here, inside = moved(rows, faces), rng.choice(self._inside, len(rows))
            is_cut_off = (self._bisect(here, inside, halvings=3) == here).all(axis=1)
            rows, faces = rows[is_cut_off], faces[is_cut_off]
        turns = rng.random(rows.shape).argsort(axis=1) % MOST_RELEASES
        for turn in np.unique(turns):
            released = np.where(turns == turn, np.nan, faces)
            faces = np.where(self.admits(moved(rows, released))[:, None], released, faces)
        return moved(rows, faces)

    def _random_faces(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each coordinate at low, zero or high, or free (NaN), by odds that differ between rows."""
        odds = rng.dirichlet(np.full(4, 0.5), count).cumsum(axis=1)[:, None, :3]
        kinds = (rng.random((count, self.space.width, 1)) > odds).sum(axis=2)
        return np.choose(kinds, [*self._faces, np.nan])
