"""A cut through the space along one setting or two, and how such a setting lies on an axis."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from bo_trial import Trial
from gpbo.tuning.reports.advice import Adviser
from gpbo.tuning.space.encoding import Space

LINE_POINTS, MAP_POINTS = 200, 60
MOST_LABELS, LONGEST_LABEL, LETTERS_ACROSS = 16, 24, 44  # that an axis has room for
OBSTACLES = ("not allowed", "likely to fail", "beyond the limits")


class Setting(NamedTuple):
    """A parameter, or one share of a Mixture, which is named like "blend.a"."""

    label: str
    parameter: Any  # a share has a Real of its own
    column: int
    name: str
    component: str | None = None

    @property
    def is_log(self) -> bool:
        """Whether its axis is logarithmic."""
        return getattr(self.parameter, "log", False)

    def grid(self, points: int) -> np.ndarray:
        """Coordinates that span it: all of them, if they are few or are options."""
        if self.parameter.options or self.parameter.size <= points:
            return self.parameter.all_coordinates()
        return np.unique(self.parameter.snap(np.linspace(0, 1, points)))

    def in_rows(self, grid: np.ndarray) -> np.ndarray:
        """A grid as rows hold it: a share as a fraction of the total."""
        return grid if self.component is None else self.positions(grid) / self.parameter.high

    def positions(self, grid: np.ndarray) -> np.ndarray:
        """Where coordinates lie on the axis: at their values, or at an option's index."""
        if self.parameter.options:
            return self.parameter.index_at(grid)
        return np.array(self.parameter.decode_all(grid), float)

    def places_of(self, trials: list[Trial]) -> np.ndarray:
        """Where trials lie on the axis; NaN for one that does not have the setting."""
        places = np.full(len(trials), np.nan)
        for k, trial in enumerate(trials):
            if self.name not in trial.params:
                continue
            value = trial.params[self.name]
            if not self.parameter.options:
                places[k] = value if self.component is None else value[self.component]
            elif not self.parameter.beyond(value):
                places[k] = self.parameter.index_at(np.array(self.parameter.encode(value)))
        return places

    def cell_edges(self, grid: np.ndarray) -> np.ndarray:
        """The points halfway between grid positions, on the setting's own scale."""
        positions = self.positions(grid)
        centres = np.log(positions) if self.is_log else positions
        extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
        edges = (extended[:-1] + extended[1:]) / 2
        return np.exp(edges) if self.is_log else edges

    def mark(self, axis: Axis) -> None:
        """Give an axis its scale, label and ticks."""
        if self.is_log:
            getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
        axis.set_label_text(self.label, parse_math=False)
        if options := self.parameter.options:
            places = range(0, len(options), math.ceil(len(options) / MOST_LABELS))
            labels = [_shortened(str(options[place])) for place in places]
            is_across = axis.axis_name == "x"  # type: ignore[attr-defined]
            is_crowded = is_across and len(labels) * (max(map(len, labels)) + 2) > LETTERS_ACROSS
            slant: Any = (
                {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            )
            axis.set_ticks(places, labels, parse_math=False, **slant)
        elif isinstance(self.parameter.low, int) and not self.is_log:
            axis.set_major_locator(MaxNLocator("auto", integer=True))


def _shortened(label: str) -> str:
    """Without its middle, since long names tend to differ at an end."""
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def setting_named(space: Space, label: str) -> Setting:
    """The free setting of this name."""
    settings = {}
    for name, column in space.columns.items():
        parameter: Any = space[name]
        if parameter.components:
            for k, part in enumerate(parameter.components, column.start):
                key = f"{name}.{part}"
                settings[key] = Setting(key, parameter.share, k, name, part)
        elif parameter.size > 1 and not space.is_label[column]:
            settings[name] = Setting(name, parameter, column, name)
    if label not in settings:
        raise ValueError(f"Cannot slice along {label!r}: choose from {list(settings)}.")
    return settings[label]


class Slice:
    """A grid over one setting or two, through the best tried point at which they apply.

    Attributes:
        outcome, settings, grids: what is shown, along what, and at which coordinates.
        centre: that point's place in `findings.finished`.
        rows: one for each point of the grid, the first setting changing fastest.
        obstacles: for each row the first of OBSTACLES that holds there, and masked if none does.
    """

    def __init__(self, adviser: Adviser, labels: list[str], outcome: str | None) -> None:
        self.findings = findings = adviser.findings()
        space, goal = findings.space, findings.goal
        self.outcome = goal.outcome(outcome, findings.finished)
        self.settings = [setting_named(space, label) for label in labels]
        self.grids = [s.grid(MAP_POINTS if len(labels) > 1 else LINE_POINTS) for s in self.settings]

        places = findings.ranking(self.outcome if goal.has_several else goal.names[0])
        columns = [setting.column for setting in self.settings]
        applies = space.is_active(findings.rows[places])[:, columns].all(axis=1)
        if not applies.any():
            raise ValueError(f"No result so far has {' and '.join(labels)}.")
        self.centre = places[applies.argmax()]
        rows = np.tile(_filled(space, findings.rows[[self.centre, *places]]), (self._size, 1))
        mesh = np.meshgrid(*map(Setting.in_rows, self.settings, self.grids))
        rows[:, columns] = np.stack(mesh, axis=-1).reshape(-1, len(columns))
        is_possible = self._share_out(rows)
        self.rows = space.without_inactive(rows)

        found = [
            ~(is_possible & adviser.admits(self.rows)),
            findings.chance_of_success(self.rows) < 0.5,
            (findings.chance_within_limits(self.rows) < 0.5) & (self.outcome in goal.objectives),
        ]
        self.obstacles = np.ma.masked_less(np.select(found, list(range(len(found))), -1), 0)

    @property
    def edges(self) -> list[np.ndarray]:
        """Of the grid's cells, along each setting."""
        return [s.cell_edges(grid) for s, grid in zip(self.settings, self.grids, strict=True)]

    @property
    def _size(self) -> int:
        return math.prod(map(len, self.grids))

    def _share_out(self, rows: np.ndarray) -> np.ndarray:
        """Give the other shares of a Mixture what is left, in their ratios. Say where some is."""
        is_possible, columns = np.ones(len(rows), bool), [s.column for s in self.settings]
        for name in {setting.name for setting in self.settings if setting.component}:
            shares = np.r_[self.findings.space.columns[name]]
            if not len(others := np.setdiff1d(shares, columns)):
                raise ValueError(f"One share of {name!r} fixes the other. Slice along only one.")
            left = 1 - rows[:, np.intersect1d(shares, columns)].sum(axis=1)
            ratios = rows[0, others] + 1e-12
            rows[:, others] = np.outer(left.clip(0), ratios / ratios.sum())
            is_possible &= left > -1e-9
        return is_possible


def _filled(space: Space, ranked: np.ndarray) -> np.ndarray:
    """The first row, with each parameter that it lacks from the first row that has it."""
    active = space.is_active(ranked)
    row = ranked[active.argmax(axis=0), np.arange(space.width)]
    return np.where(active.any(axis=0) | (space.n_options == 0), row, 0.0)
