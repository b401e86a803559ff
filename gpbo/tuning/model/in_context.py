"""The GP of an outcome in its `Context`. Its inputs are a point, three tags, and any forecasts.

    block      from 1. Each block has an offset of its own; 0 is an average block.
    trial      from 1. The readings of one curve have a deviation in common; 0 is a new trial.
    lead       0 for a trial's end, and k for its k-th checkpoint before that.
    forecasts  what each earlier study predicts at the point, on which the outcome has a slope.

So all tags are 0 at a point that a search or a report asks about. The function at one checkpoint
is correlated with that at the next, by an amount that is learned for each: where early steps say
nothing, the end is left unknown. As a discrepancy is smooth in the parameters, a region whose
trials were all stopped stays in doubt, however many they were.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpbo.core.hyperparameters import Hyperparameter
from gpbo.core.priors import Normal, StudentT
from gpbo.tuning.context import Context
from gpbo.tuning.curves import MOST_CHECKPOINTS
from kernels import Kernel

BLOCK, TRIAL, LEAD, N_TAGS = 0, 1, 2, 3
_LEADS = np.arange(MOST_CHECKPOINTS + 1.0)


class Terms(NamedTuple):
    """Which terms a kernel needs beside its function of the point."""

    has_blocks: bool = False
    has_curves: bool = False
    n_earlier: int = 0

    @classmethod
    def of(cls, context: Context) -> "Terms":
        """They are the same for all outcomes, whose models a search stacks."""
        return cls(context.blocks is not None, context.curves is not None, len(context.earlier))

    def added_to(self, kernel: Any, width: int, least_decay: float) -> Any:
        """A learnable kernel on so many columns, with these terms."""
        if not any(self):
            return kernel
        return InContext(
            kernel,
            _log_normal(-1.5, 2.0) if self.has_blocks else None,
            CurveTerms.prior(least_decay) if self.has_curves else None,
            _log_normal(np.full(self.n_earlier, -1.0), 2.0) if self.n_earlier else None,
            width,
        )


NO_TERMS = Terms()


class Observations(NamedTuple):
    """What one outcome's model is fitted to."""

    inputs: np.ndarray
    values: np.ndarray
    results: np.ndarray  # the result that each belongs to

    @classmethod
    def of(
        cls, inputs: np.ndarray, y: np.ndarray, context: Context, is_first: bool
    ) -> "Observations":
        """Given n results' untagged inputs and their losses, NaN where there is none.

        The curves are of the first outcome.
        """
        table, curves = y[:, None], context.curves
        if curves is not None and is_first:
            table = np.column_stack(
                [np.where(curves.is_stopped, np.nan, y), curves.readings[:, ::-1]]
            )
        results, leads = np.nonzero(np.isfinite(table))
        inputs = inputs[results]
        if not context.is_empty:
            tags = inputs[:, inputs.shape[1] - len(context.earlier) - N_TAGS :]
            tags[:, BLOCK] = 0 if context.blocks is None else context.blocks[results]
            tags[:, TRIAL], tags[:, LEAD] = results + 1, leads
        return cls(inputs, table[results, leads], results)


class CurveTerms(NamedTuple):
    """How the function changes from a trial's end back to each checkpoint, in warped units."""

    decay: Any  # of the correlation from each lead to the next, in e-folds
    growth: Any  # of the standard deviation
    drift: Any  # the variance of the change in the mean
    own: Any  # the variance of one trial's deviation, which lasts as the function does
    jitter: Any  # that of a single reading

    @classmethod
    def prior(cls, least_decay: float) -> "CurveTerms":
        """Each checkpoint says much of the next. Heavy tails allow for one that says nothing."""
        each = np.zeros(MOST_CHECKPOINTS)
        return cls(
            decay=replace(_log_student(each + np.log(0.12), 0.7), low=least_decay),
            growth=_log_student(each, 0.15),
            drift=_log_student(np.log(0.1), 1.0),
            own=_log_student(np.log(0.02), 1.0),
            jitter=_log_student(each + np.log(0.05), 1.5),
        )

    def covariances(self) -> tuple[Array, Array, Array]:
        """Between leads: the factor on the function's, that of the mean, and a trial's own."""
        time, log_std = (
            jnp.cumsum(jnp.append(0.0, it)) for it in (self.decay, jnp.log(self.growth))
        )
        apart = np.sign(_LEADS[:, None] - _LEADS) * (time[:, None] - time)
        factor = jnp.exp(log_std[:, None] + log_std - apart)
        mean = self.drift * (np.minimum.outer(_LEADS, _LEADS) + np.outer(_LEADS, _LEADS))
        return factor, mean, self.own * factor + jnp.diag(jnp.append(0.0, self.jitter))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class InContext(Kernel):
    """A kernel of the first `width` inputs, and the `Terms` that are not None."""

    of_point: Any
    blocks: Any  # the variance of their offsets
    curves: Any
    slopes: Any  # the variance of that on each forecast
    width: int = field(metadata={"static": True})

    @property
    def scales(self) -> Any:
        """The ARD length scales."""
        return self.of_point.scales

    def expanded(self) -> Kernel:
        return replace(self, of_point=self.of_point.expanded())

    def matrix(self, X1: Array, X2: Array) -> Array:
        K = self.of_point.matrix(X1[:, : self.width], X2[:, : self.width])
        return self._with_terms(K, X1[:, None, self.width :], X2[None, :, self.width :])

    def diagonal(self, X: Array) -> Array:
        K = self.of_point.diagonal(X[:, : self.width])
        return self._with_terms(K, X[:, self.width :], X[:, self.width :])

    def _with_terms(self, K: Array, A: Array, B: Array) -> Array:
        def share(tag: int) -> Array:
            return (A[..., tag] == B[..., tag]) & (A[..., tag] > 0)

        if self.slopes is not None:
            K += jnp.sum(self.slopes * A[..., N_TAGS:] * B[..., N_TAGS:], axis=-1)
        if self.curves is not None:
            # As products with indicators, whose gradient is much quicker than that of indexing.
            first, second = ((it[..., LEAD, None] == _LEADS).astype(K.dtype) for it in (A, B))
            factor, mean, own = (
                jnp.einsum("...i,...i", first @ it, second) for it in self.curves.covariances()
            )
            K = K * factor + mean + share(TRIAL) * own
        return K if self.blocks is None else K + self.blocks * share(BLOCK)


def _log_normal(centre: Any, scale: float) -> Hyperparameter:
    return Hyperparameter(np.exp(centre), 1e-8, 1e3, Normal(centre, scale))


def _log_student(centre: Any, scale: float) -> Hyperparameter:
    return Hyperparameter(np.exp(centre), 1e-6, 30.0, StudentT(centre, scale))
