"""From the rows of a space to the inputs of its models, which depend on the `Context`."""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.linalg import namespace, padded_size
from gpbo.core.solvers.conditioned import Conditioned
from gpbo.tuning.context import Context, Related
from gpbo.tuning.model.in_context import N_TAGS
from gpbo.tuning.model.surrogate import (
    MAX_FITTED,
    SMALLEST_SIZE,
    Extent,
    Fitter,
    Outcome,
    choices_of,
    representatives,
)
from gpbo.tuning.space.encoding import Space


class Forecast(NamedTuple):
    """An earlier study's own model. Only its mean is passed on, so it cannot bend ours."""

    extent: Extent
    conditioned: Conditioned

    @classmethod
    def of(cls, space: Space, study: Related) -> "Forecast":
        """Fitted to its results."""
        kept = representatives(study.losses, MAX_FITTED, MAX_FITTED // 2)
        extent, y = Extent.of(space, study.rows), study.losses[kept]
        fitter, size = Fitter(Outcome(choices_of(space))), padded_size(len(y), SMALLEST_SIZE)
        return cls(extent, fitter.fit(extent.points(study.rows[kept]), y, y, size).conditioned)

    def at(self, rows: Any) -> Any:
        """In warped units, in NumPy or in JAX."""
        points = self.extent.points(rows)
        if namespace(rows) is np:
            return self.conditioned.mean(points)
        return self.conditioned.moments(points)[0]


class Tagged(NamedTuple):
    """An `Extent` whose points go on with tags of 0, and the forecasts."""

    extent: Extent
    forecasts: tuple[Forecast, ...]

    @property
    def width(self) -> np.ndarray:
        """That of the extent."""
        return self.extent.width

    def points(self, rows: Any) -> Any:
        """Rows as the kernel reads them, in NumPy or in JAX."""
        xp, forecasts = namespace(rows), [it.at(rows)[:, None] for it in self.forecasts]
        return xp.hstack([self.extent.points(rows), xp.zeros((len(rows), N_TAGS)), *forecasts])


def inputs_for(
    space: Space, X: np.ndarray, context: Context, forecasts: tuple[Forecast, ...]
) -> Extent | Tagged:
    """The map for a study with results at X, and with the forecasts of its earlier studies."""
    extent = Extent.of(space, X)
    return extent if context.is_empty else Tagged(extent, forecasts)
