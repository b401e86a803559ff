"""What a classifier's fit leaves behind, and the probabilities that follow from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpbo.core.conditioned import Conditioned
from gpbo.core.link import LOGISTIC
from gpbo.core.propagation import Belief, Sites
from gpbo.core.units import Column
from gpbo.regression.classification.labels import LabelledTable
from gpbo.regression.gaps import Donors
from gpbo.regression.state import CHANCE, rows_are_gone
from gpbo.tables.fields import Field
from kernels import Kernel

Latents = Sequence[Conditioned]  # the posterior of each latent function
_BAND_SAMPLES = 200


class LabelledRows(NamedTuple):
    """The training rows. X has its `gaps` filled."""

    X: np.ndarray
    codes: np.ndarray
    gaps: np.ndarray


class ClassifierState(NamedTuple):
    """A fitted classifier. Inputs are encoded as `table` does it."""

    fields: list[Field]
    columns: list[Column]
    from_frame: bool
    target_name: str
    classes: np.ndarray
    counts: np.ndarray
    latents: Latents
    sites: Sites | None  # of the training rows, if the method is exact
    sharpness: float  # a factor on the latent means
    method: str
    log_likelihood: float
    structure: float  # nats gained over the classes' frequencies alone
    reference_rows: np.ndarray  # a sample of X, on which the model is explained
    donors: Donors
    extent: np.ndarray  # (2, d): each input's lowest and highest value
    training: LabelledRows | None  # a saved sparse model has none

    @property
    def kernel(self) -> Kernel:
        """The most probable one, which all latent functions share."""
        return self.latents[0].gp.kernel

    @property
    def has_structure(self) -> bool:
        """Whether the inputs explain more of the classes than chance would."""
        return self.structure > CHANCE

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """(rows, classes), in bounded memory."""
        return self.latents[0].in_chunks(
            lambda chunk: [LOGISTIC.probabilities(*self._belief(chunk)).T], rows
        )[0]

    def most_probable(self, rows: np.ndarray) -> np.ndarray:
        """About the classes' probabilities at the latent means: quick, for rows without gaps."""
        values = self.sharpness * np.array([it.gp.mean + it.mean(rows) for it in self.latents])
        return softmax(values if len(values) > 1 else np.vstack([0 * values, values]), axis=0).T

    def probability_band(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Quantiles of each class's true probability, as (shares, classes, rows)."""
        mean, variance = self._belief(rows)[:, :, None]
        deviations = np.random.default_rng(0).standard_normal((len(mean), _BAND_SAMPLES, 1))
        values = (mean + np.sqrt(variance) * deviations).reshape(len(mean), -1)
        probabilities = LOGISTIC.probabilities(values, np.zeros_like(values))
        return np.quantile(probabilities.reshape(-1, _BAND_SAMPLES, len(rows)), shares, axis=1)

    def table(self, purpose: str) -> LabelledTable:
        """The training rows as they were read."""
        if self.training is None:
            raise rows_are_gone(purpose)
        X, codes, gaps = self.training
        reading = self.fields, self.from_frame, self.target_name
        return LabelledTable(np.where(gaps, np.nan, X), codes, self.classes, *reading)

    def _belief(self, rows: np.ndarray) -> np.ndarray:
        """The latent means and variances, with what gaps add to both."""
        filled = self.donors.filled(rows)
        added = gap_effects(self.latents, self.donors, rows, filled)
        mean, variance = np.add(belief_of(self.latents, filled), added)
        return np.array([self.sharpness * mean, variance])


def belief_of(latents: Latents, X: np.ndarray) -> Belief:
    """About the latent values at these rows."""
    mean, variance = np.stack([latent.mean_and_variance(X) for latent in latents], axis=1)
    return mean + [[latent.gp.mean] for latent in latents], variance


def gap_effects(latents: Latents, donors: Donors, X: np.ndarray, filled: np.ndarray) -> Belief:
    """How the latent values over the gaps' plausible fillings differ from those at `filled`."""
    shift, variance = np.stack([donors.effect(it.mean, X, filled) for it in latents], axis=1)
    return shift, variance
