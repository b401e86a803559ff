"""A model on some rows: what every step of a fit takes, and returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpbo.core.hyperparameters import Flat, flat, resolved, with_values
from gpbo.core.inference import log_prior_of, maximize
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.process import GP, Rows, Sites
from gpbo.core.propagation import sites_under
from gpbo.core.solvers.exact import Exact
from gpbo.core.solvers.interface import Solver
from gpbo.estimators.fitting.intercepts import for_mix_of_classes
from gpbo.estimators.problem import Problem
from gpbo.estimators.structure.interface import AsGiven, Structure
from gpbo.estimators.structure.priors import prior_gp
from gpbo.estimators.structure.target import Target, modelled_variance
from kernels import Kernel

# In nats a row, gained by the last two steps.
TIGHT, LOOSE, ROUGH = 3e-6, 3e-5, 5e-4
SUSPICIOUS = 2.5  # standard deviations; a smaller error cannot make an outlier


class Errors(NamedTuple):
    """Each kept row's held-out prediction, and its site's error, on the modelled scale."""

    mean: np.ndarray
    std: np.ndarray
    standardized: np.ndarray


@dataclass(frozen=True)
class Fit:
    """A GP on the `kept` rows of a problem. The others are outliers."""

    problem: Problem
    structure: Structure
    target: Target
    gp: GP
    kept: np.ndarray
    sites: Sites | None = None  # of all the problem's rows
    solver: Solver = field(default_factory=Exact)
    draws: tuple[GP, ...] = ()  # of the hyperparameters, around those of `gp`
    log_posterior: float = -np.inf  # this and the rest: how its last optimization ended
    converged: bool = False
    n_iter: int = 0

    @classmethod
    def start(cls, problem: Problem, structure: Structure, target: Target) -> "Fit":
        """One that is yet to be optimized."""
        gp = prior_gp(problem, structure := structure.on_scale(target), target)
        mean = np.add.outer(resolved(gp.mean), np.zeros(len(problem)))
        fit = cls(problem, structure, target, gp, np.ones(len(problem), bool))
        return fit.with_sites_under(Moments(mean, 0 * mean))

    @cached_property
    def numbers(self) -> Flat:
        """Its hyperparameters."""
        return flat(self.gp)

    @property
    def kernel(self) -> Kernel:
        """The bound kernel."""
        return self.gp.settled().kernel.frozen()

    @property
    def noise(self) -> float:
        """The noise variance of a typical row."""
        return float(resolved(self.gp.noise.variance))

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood, where it was last optimized."""
        return self.log_posterior - log_prior_of(self.gp)

    @property
    def is_representative(self) -> bool:
        """Whether its rows speak for the table. A sample of several series holds only a few."""
        return not self.structure.noise_scale or len(self.problem) == len(self.problem.table.y)

    @property
    def inliers(self) -> Problem:
        """The problem without its outliers."""
        return self.problem.take(self.kept)

    @cached_property
    def all_rows(self) -> Rows:
        """As a solver takes them, outliers included."""
        problem, target = self.problem, self.target
        with np.errstate(invalid="ignore", divide="ignore"):  # an outlier may lie beyond a pole
            known = modelled_variance(
                target.warp, problem.y, problem.table.y_std[problem.positions]
            )
        known = np.nan_to_num(known) + problem.gap_share * target.variance
        return Rows.of(problem.X, problem.y, known, self.sites, problem.weights)

    @property
    def rows(self) -> Rows:
        """The kept ones."""
        return self.all_rows.take(self.kept)

    @cached_property
    def conditioned(self) -> tuple[Any, float]:
        """The posterior on the kept rows, and their log marginal likelihood."""
        return self.solver.condition(self.gp, self.rows)

    @cached_property
    def conditioned_draws(self) -> list[tuple[Any, float]]:
        """The same at each of the draws."""
        rows = self.rows
        return [self.solver.condition(gp, rows) for gp in self.draws]

    @cached_property
    def cavity(self) -> Moments:
        """Of each of its own rows."""
        return self.cavity_at(self.problem)

    def cavity_at(self, problem: Problem) -> Moments:
        """What the kept rows expect of the latent value at each of these, without its own help."""
        posterior = self.conditioned[0]
        places = pd.Index(self.inliers.positions).get_indexer(problem.positions)
        own = self.solver.leave_one_out(posterior, self.rows)
        mean, variance = np.array(own)[..., places]
        if len(unseen := np.flatnonzero(places < 0)):
            gp, new = posterior.gp, replace(self, problem=problem.take(unseen), sites=None).all_rows
            with np.errstate(invalid="ignore", divide="ignore"):
                z, noise, _ = gp.observe(new.singly())
            found = posterior.mean(new.X)
            mean[..., unseen] = found + gp.mean[..., None]
            variance[..., unseen] = own.variance.mean(axis=-1, keepdims=True)
            # The latent variance is dear, and matters only where the noise alone falls short.
            is_far = np.atleast_2d((z - found) ** 2 > SUSPICIOUS**2 * noise).any(axis=0)
            far = unseen[is_far]
            variance[..., far] = posterior.mean_and_variance(problem.X[far])[1]
        return Moments(mean, variance)

    def errors(self) -> Errors:
        """Under their cavities."""
        (mean, variance), gp = (it[self.kept] for it in self.cavity), self.gp.settled()
        z, noise, _ = gp.observe(self.rows.singly())
        std = np.sqrt(variance + noise)
        return Errors(mean, std, (z + gp.mean - mean) / std)

    def optimized(
        self, tolerance: float, max_iter: float = np.inf, to_beat: float = -np.inf
    ) -> "Fit":
        """The MAP fit from here."""
        is_alone = len(self.problem.table.y) == 1  # a maximum would claim certainty everywhere
        steps = 0 if is_alone else int(min(max_iter, self.problem.settings.max_iter))
        gp, rows, log_posterior, converged, n_iter = maximize(
            self.gp, self.solver, self.rows, tolerance=tolerance, max_iter=steps, to_beat=to_beat
        )
        self.problem.report_progress()
        sites = self.all_rows.sites.put(self.kept, rows.sites)
        fit = replace(self, gp=gp, sites=sites, draws=())
        return replace(
            fit, log_posterior=log_posterior, converged=converged or is_alone, n_iter=n_iter
        )

    def on(self, problem: Problem, cavity: Moments | None = None) -> "Fit":
        """The same model on other rows of the table, whose `cavity` may be known already."""
        with np.errstate(invalid="ignore", divide="ignore"):
            kept = np.isfinite(self.target.to_model(problem.y)) & problem.has_value
        kept &= ~np.isin(problem.positions, self.problem.positions[~self.kept])
        fit = replace(self, problem=problem, kept=kept, sites=None)
        if not self.gp.needs_sites(fit.all_rows).any():
            return fit
        gp, cavity = for_mix_of_classes(self.gp, problem, cavity or self.cavity_at(problem))
        return replace(fit, gp=gp).with_sites_under(cavity)

    def with_sites_under(self, cavity: Moments) -> "Fit":
        """After one step of expectation propagation."""
        fresh, cavity = (
            replace(self, sites=None),
            Moments._make(it[..., self.kept] for it in cavity),
        )
        sites = sites_under(self.gp, fresh.rows, cavity)
        return replace(self, sites=fresh.all_rows.sites.put(self.kept, sites))

    def with_sites_of(self, other: "Fit") -> "Fit":
        """Under the cavities of another fit of the same rows, if any row needs a site."""
        return self.with_sites_under(other.cavity) if self.gp.needs_sites(self.rows).any() else self

    def with_values(self, values: np.ndarray) -> "Fit":
        """With other `numbers.value`."""
        return replace(self, gp=with_values(self.gp, values))

    def with_noise(self, variance: float) -> "Fit":
        """With another noise variance."""
        return self.with_values(
            np.where(self.numbers.unit == "noise", variance, self.numbers.value)
        )

    def with_kernel(self, kernel: Kernel) -> "Fit":
        """A start for another kernel, with this fit's scale and noise."""
        gp = prior_gp(self.problem, AsGiven(kernel), self.target)
        return replace(self, structure=AsGiven(kernel), gp=self.gp._replace(kernel=gp.kernel))

    def with_term(self, term: Kernel) -> "Fit":
        """With one more in its kernel."""
        return replace(self, gp=self.gp._replace(kernel=self.gp.kernel + term))

    def revived(self) -> "Fit":
        """Pull back what it has switched off, where gradients vanish, so that it can return."""
        numbers, values = self.numbers, self.numbers.value.copy()
        lengths, variances = numbers.of_unit("length"), numbers.of_unit("variance")
        values[lengths] = np.minimum(values, 10 * numbers.typical)[lengths]
        values[variances] = np.maximum(values, 1e-6 * numbers.typical)[variances]
        return self.with_values(values)

    def require_finite(self, log_likelihood: float) -> None:
        """Explain a likelihood that could not be computed."""
        if not np.isfinite(log_likelihood):
            raise ValueError(
                f"The likelihood of {self.kernel!r} or its gradient is not finite. A kernel must "
                "be positive semi-definite, and should take square roots with kernels.distance."
            )
