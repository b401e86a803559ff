"""A classifier's most probable hyperparameters: the sites and a short climb on them, in turn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from gpbo.core.hyperparameters import Hyperparameter, flat, with_values
from gpbo.core.inference import maximize
from gpbo.core.noise import Noise
from gpbo.core.process import GP
from gpbo.core.propagation import Belief, ExactSites, Sites, propagate
from gpbo.core.runtime import blas_threads
from gpbo.core.units import Column
from gpbo.regression.beliefs import StudentT
from gpbo.regression.classification.examples import Examples
from gpbo.regression.classification.settings import ClassifierSettings
from gpbo.regression.classification.state import Latents, belief_of
from gpbo.regression.fit import compiled_log_prior
from gpbo.regression.priors import Structure, with_priors
from gpbo.regression.starts import starting_values

# In nats a row, gained by the last round.
TOLERANCE, ROUGH_TOLERANCE = 3e-4, 2e-3
_TYPICAL_VARIANCE, _INTERCEPT_SPREAD = 4.0, 2.5  # of the log odds
_ROUNDS, _STEPS = 30, 10
_SETTLED, _SWEEPS = 2e-3, 30
_INTERCEPT_ROWS = 4096


class ClassifierFit(NamedTuple):
    """A GP, its sites on some examples, and the log posterior there."""

    gp: GP
    sites: Sites
    log_likelihood: float
    held_out: Belief
    height: float


def find_mode(
    examples: Examples,
    kernels: Sequence[Structure],
    columns: Sequence[Column],
    settings: ClassifierSettings,
    rng: np.random.Generator,
) -> ClassifierFit:
    """The best rough fit of any of these kernels. The best of their first starts gets restarts."""
    commonest = examples.codes == examples.counts.argmax()

    def fits(prior: GP, which: slice) -> list[ClassifierFit]:
        z = commonest - commonest.mean()
        starts = [*starting_values(flat(prior), examples.X, z, settings.n_restarts, rng)][which]
        return [climbed(with_values(prior, it), examples, ROUGH_TOLERANCE) for it in starts]

    priors = [_prior_gp(examples, kernel, columns, settings.inference) for kernel in kernels]
    firsts = [fits(prior, slice(1))[0] for prior in priors]
    leader = priors[np.argmax([fit.height for fit in firsts])]
    return max(firsts + fits(leader, slice(1, None)), key=lambda fit: fit.height)


def climbed(
    gp: GP, examples: Examples, tolerance: float, sites: Sites | None = None
) -> ClassifierFit:
    """The fit after climbing on from here, until a round gains little."""
    fit = fit_at(gp, examples, sites)
    for _ in range(_ROUNDS):
        solver = ExactSites.of(examples.X, fit.sites)
        moved = maximize(fit.gp, solver, tolerance=tolerance / 4, max_iter=_STEPS).gp
        earlier, fit = fit, fit_at(moved, examples, fit.sites)
        if not fit.height > earlier.height + tolerance * len(examples.codes):
            return fit if fit.height > earlier.height else earlier
    return fit


def fit_at(gp: GP, examples: Examples, sites: Sites | None = None) -> ClassifierFit:
    """With these hyperparameters. The sites start from those given, or else from the intercepts."""
    if sites is None:
        certain = np.zeros_like(examples.gap_variance)
        sites = examples.sites_under((gp.settled().mean[:, None] + certain, certain))
    with blas_threads(len(examples.codes)), np.errstate(invalid="ignore"):
        held_out = ExactSites.of(examples.X, sites).held_out(gp)
        result = propagate(held_out, examples.evidence, sites, _SETTLED, _SWEEPS)
    height = np.nan_to_num(result.log_likelihood + float(compiled_log_prior(gp)), nan=-np.inf)
    return ClassifierFit(gp, *result, height)


def carried_over(
    gp: GP, latents: Latents, examples: Examples, rng: np.random.Generator
) -> tuple[GP, Belief]:
    """A sample's GP and its beliefs at more examples, with intercepts for their mix of classes."""
    mean, variance = belief_of(latents, examples.X)
    some = examples.even_sample(_INTERCEPT_ROWS, rng)
    sample, intercept = examples.rows(some), gp.mean.value
    weights = (examples.counts / sample.counts.clip(1))[sample.codes]
    scale = (1 + examples.counts[-len(mean) :]) ** -0.5  # about each intercept's standard error

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        shift = scale * steps
        evidence = sample.evidence((mean[:, some] + shift[:, None], variance[:, some]))
        pull = shift / _INTERCEPT_SPREAD**2  # holds a class that has no rows
        return shift @ pull / 2 - evidence.log_probability @ weights, scale * (
            pull - evidence.slope @ weights
        )

    shift = scale * minimize(loss, 0 * scale, jac=True, method="L-BFGS-B", options={"gtol": 0.05}).x
    moved = replace(
        gp.mean,
        value=intercept + shift,
        prior=gp.mean.prior._replace(centre=gp.mean.prior.centre + shift),
    )
    return gp._replace(mean=moved), (mean + shift[:, None], variance)


def _prior_gp(
    examples: Examples, kernel: Structure, columns: Sequence[Column], inference: str
) -> GP:
    """The link holds all the noise. Each of more than two latents has half of a contrast."""
    logs = np.log(examples.counts + 0.5)
    usual = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
    prior = StudentT(usual, _INTERCEPT_SPREAD)
    mean = Hyperparameter(usual, -np.inf, prior=prior, unit="location")
    learnable = kernel.learnable(columns, _TYPICAL_VARIANCE / min(len(usual), 2))
    return with_priors(GP(Noise(0.0), learnable, mean=mean), len(examples.codes), inference)
