"""A study's questions to its models, which are fitted once for each state of the results."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpbo.core.interrupts import ctrl_c
from gpbo.tuning.proposer import Proposer
from gpbo.tuning.records import as_points, located
from gpbo.tuning.reports import results
from gpbo.tuning.reports.frames import Sheet
from gpbo.tuning.reports.results import Recommendation
from gpbo.tuning.space.domain import Domain, fits
from gpbo.tuning.space.encoding import Params
from gpbo.tuning.storage.database import Storage

if TYPE_CHECKING:
    import pandas as pd

    from gpbo.tuning.reports.findings import Findings

OTHER_POINTS = 255  # beside the next suggestion, at which a gain is looked for
CHUNK = 2048  # points predicted at a time, each under every draw of the hyperparameters


class Adviser:
    """Imports JAX only when it is asked something, so that reading a study stays quick."""

    def __init__(self, storage: Storage, proposer: Proposer) -> None:
        self._storage = storage
        self._proposer = proposer
        self._latest: tuple[object, Findings] | None = None

    def admits(self, rows: np.ndarray) -> np.ndarray:
        """The rule's verdict on rows of the findings; all True if there is no rule at hand."""
        return self._domain({}).admits(rows)

    def findings(self) -> "Findings":
        """The models of the results as they are now."""
        with self._storage.reading():
            finished = [trial for trial in self._storage.trials if trial.is_finished]
            state = finished, self._storage.space, self._storage.settings
        if self._latest is None or self._latest[0] != state:
            with ctrl_c(hold=True):
                from gpbo.tuning.reports.findings import Findings

                self._latest = state, Findings(*state)
        return self._latest[1]

    def recommend(self, level: float, fixed: Params) -> Recommendation:
        """See `Study.recommend`."""
        results.require_one_objective(self._storage.goal)
        with ctrl_c(hold=True):
            _check_level(level)
            return self.findings().recommend(level, self._domain(fixed) if fixed else None)

    def predict(self, points: Any, outcome: str | None, level: float) -> "pd.DataFrame":
        """See `Study.predict`."""
        import pandas as pd

        from gpbo.tables.frames import as_pandas

        with ctrl_c(hold=True):
            _check_level(level)
            findings = self.findings()
        space, name = findings.space, findings.goal.outcome(outcome, findings.finished)
        if isinstance(points := as_pandas(points), pd.DataFrame):
            sheet = Sheet(points)
            index, points = sheet.index, sheet.points(space)
        else:
            index = pd.RangeIndex(len(points := as_points(points, space)))
        rows, answers = np.empty((len(points), space.width)), np.empty((4, len(points)))
        for k, (label, point) in enumerate(zip(index, points, strict=True)):
            with located(f"Row {label}: " if len(points) > 1 else ""):
                rows[k] = space.encode(space.validate(point))
        for chunk in (slice(start, start + CHUNK) for start in range(0, len(rows), CHUNK)):
            with ctrl_c(hold=True):
                answers[:, chunk] = findings.describe(rows[chunk], name, level)
        return pd.DataFrame(answers.T, index, ["mean", "std", "low", "high"])

    def expected_gain(self, fixed: Params) -> float:
        """See `Study.expected_gain`."""
        results.require_one_objective(self._storage.goal)
        findings, proposer = self.findings(), self._proposer
        # A proposer of its own, so that asking changes no later suggestion.
        draft = Proposer(self._storage, proposer.make_suggester, proposer.rule).draft(fixed)
        pending = [t.params | fixed for t in self._storage.trials if t.status == "pending"]
        points = pending + ([] if draft is None else [draft.trial.params])
        if not (points := [point for point in points if fits(findings.space, point)]):
            return 0.0
        rows = np.array([findings.space.encode(point) for point in points])
        domain = self._domain(fixed)
        others = domain.draw(OTHER_POINTS, np.random.default_rng(0), findings.rows)
        with ctrl_c(hold=True):
            rows = np.vstack([rows[~np.isnan(rows).any(axis=1)], others])
            return findings.expected_gain(rows, domain if fixed else None)

    def _domain(self, fixed: Params) -> Domain:
        if fixed:
            self._proposer.require_rule()
        return Domain(self.findings().space.holding(fixed), self._proposer.rule)


def _check_level(level: float) -> None:
    """Before the cost of a fit."""
    from gpbo.core.predictive import central

    central(level)
