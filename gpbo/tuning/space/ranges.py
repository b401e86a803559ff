"""Numbers between two bounds, and their coordinates.

The range is [0, 1], on the log scale if `log`. With a step, each value owns a cell of it.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpbo.tuning.space.parameter import Parameter, finite_number


@dataclass(frozen=True, repr=False)
class Range(Parameter):
    """What Real and Integer share: bounds, a scale and perhaps a step."""

    low: float
    high: float
    log: bool = False
    step: float | None = None
    _tolerance = Fraction(1, 10**6)  # in steps, so that 0.1 + 0.2 is on a grid of 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.log, bool | np.bool_):
            raise TypeError(f"log must be True or False, not {self.log!r}. Pass a step as step=.")
        object.__setattr__(self, "log", bool(self.log))
        for field in ("low", "high") if self.step is None else ("low", "high", "step"):
            object.__setattr__(self, field, self._number(getattr(self, field), f"{self}: {field}"))
        if self.low > self.high:
            raise ValueError(f"{self}: low is above high. Swap them.")
        if not math.isfinite(self.high - self.low):
            raise ValueError(f"{self}: the range is too wide for a float. Narrow it.")
        if self.log and self.low <= 0:
            raise ValueError(f"{self}: a log scale cannot reach zero. Use a positive low.")
        if self.step is not None and self.step <= 0:
            raise ValueError(f"{self}: step must be positive.")

    def __repr__(self) -> str:
        step = None if self.step == type(self).step else self.step
        return self._written(repr(self.low), repr(self.high), log=self.log, step=step)

    @staticmethod
    def _number(value: Any, what: str) -> float:
        return finite_number(value, what)

    @cached_property
    def size(self) -> float:
        if self.step is None:
            return 1 if self.low == self.high else math.inf
        return math.floor(self._steps_to(self.high) + self._tolerance) + 1

    @cached_property
    def faces(self) -> np.ndarray:
        zero = min(max(0, self.low), self.high)
        return self.snap(np.array([0.0, self.encode(zero), 1.0]))[:, None]

    def plain(self, value: Any, name: str) -> float:
        value = self._number(value, name)
        if self.log and value <= 0:
            raise ValueError(f"{name}={value!r} cannot lie on the log scale of {self}.")
        on_grid = self._on_grid(value)
        return value if on_grid is None else on_grid

    def beyond(self, value: float) -> float:
        return max(self.low - value, value - self.high, 0)

    def validate(self, value: Any, name: str) -> float:
        value = self.plain(value, name)
        low, place, high = map(math.log if self.log else float, (self.low, value, self.high))
        if max(low - place, place - high) > high - low:
            raise ValueError(f"{name}={value!r} is outside {self} by more than its width.")
        return value

    def encode(self, value: float) -> float:
        if self.beyond(value) or (self.step is not None and self._on_grid(value) is None):
            return float(self._to_coordinates(np.array([value], float))[0])
        return float(self.encode_all([value])[0])

    def encode_all(self, values: list[float]) -> np.ndarray:
        if self.step is None:
            return np.clip(self._to_coordinates(np.array(values, float)), 0, 1)
        # Through the index, which gives the very floats of `snap`.
        return self._step_coordinates(np.round([(v - self.low) / self.step for v in values]))

    def decode(self, coordinate: float) -> float:
        if self.step is None:
            return self.decode_all(np.array([coordinate]))[0]
        return self._value_at(int(self._step_indices(np.array([coordinate]))[0]))

    def decode_all(self, coordinates: np.ndarray) -> list[float]:
        if self.step is not None:
            return super().decode_all(coordinates)
        inside = self._to_values(coordinates).clip(self.low, self.high)
        # Rounding would miss zero, and exp(log(bound)) the bound itself.
        if self.low < 0 < self.high:
            inside[coordinates == self.faces[1]] = 0.0
        inside[coordinates <= 0], inside[coordinates >= 1] = self.low, self.high
        return inside.tolist()

    def snap(self, coordinates: np.ndarray) -> np.ndarray:
        if self.step is None:
            return np.clip(coordinates, 0.0, float(self.size > 1))
        return self._step_coordinates(self._step_indices(coordinates))

    def all_coordinates(self) -> np.ndarray:
        if self.step is None:
            return np.zeros(1)
        return self._step_coordinates(np.arange(self.size, dtype=float))

    def _on_grid(self, value: float) -> float | None:
        if self.step is None:
            return None
        nearest = self._value_at(round(self._steps_to(value)))
        return nearest if abs(value - nearest) <= self._tolerance * self.step else None

    @cached_property
    def _exact(self) -> tuple[Fraction, Fraction]:
        """`low` and `step` as written, which makes three steps of 0.1 come to 0.3."""
        return Fraction(repr(self.low)), Fraction(repr(self.step))

    def _steps_to(self, value: float) -> Fraction:
        return (Fraction(repr(value)) - self._exact[0]) / self._exact[1]

    def _value_at(self, index: int) -> float:
        assert self.step is not None
        index = min(max(index, 0), int(self.size) - 1)
        value = type(self.low)(self._exact[0] + index * self._exact[1])
        return self.high if self.high - value <= self._tolerance * self.step else value

    @cached_property
    def _span(self) -> tuple[float, float]:
        """The value, or its logarithm, at coordinate 0, and its change up to coordinate 1."""
        first, last = self.low, self.high
        if self.step is not None:  # half a step more, so that the end values own whole cells
            first = self.low - self.step / 2
            last = self.low + (self.size - 0.5) * self.step
        if self.log:
            first, last = math.log(max(first, self.low / 2)), math.log(last)
        return first, (last - first) or 1.0

    def _to_coordinates(self, values: np.ndarray) -> np.ndarray:
        first, width = self._span
        return ((np.log(values) if self.log else values) - first) / width

    def _to_values(self, coordinates: np.ndarray) -> np.ndarray:
        first, width = self._span
        scaled = first + np.clip(coordinates, 0.0, 1.0) * width
        return np.exp(scaled) if self.log else scaled

    def _step_indices(self, coordinates: np.ndarray) -> np.ndarray:
        assert self.step is not None
        steps = np.round((self._to_values(coordinates) - self.low) / self.step)
        return np.clip(steps, 0, float(self.size - 1))

    def _step_coordinates(self, indices: np.ndarray) -> np.ndarray:
        assert self.step is not None
        return np.clip(self._to_coordinates(self.low + indices * self.step), 0, 1)
