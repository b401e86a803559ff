"""A classifier's whole fit, in order: screen the starts, climb, and condition.

Predictions use the most probable hyperparameters. Draws of them with the sites held lean toward
too small a variance, and predicted worse on real tables.
"""

import numpy as np
from scipy.special import xlogy
from sklearn.utils import check_random_state

from gpbo.core.memory import available_bytes, gradient_bytes, require_memory
from gpbo.core.propagation import ExactSites, exact_bytes
from gpbo.regression.classification.examples import Examples
from gpbo.regression.classification.labels import LabelledTable
from gpbo.regression.classification.mode import (
    TOLERANCE,
    ClassifierFit,
    carried_over,
    climbed,
    find_mode,
    fit_at,
)
from gpbo.regression.classification.settings import ClassifierSettings
from gpbo.regression.classification.sharpness import sharpness_of
from gpbo.regression.classification.sparse_sites import condition_sparsely
from gpbo.regression.classification.state import (
    ClassifierState,
    LabelledRows,
    Latents,
    gap_effects,
)
from gpbo.regression.default_kernel import DefaultKernel
from gpbo.regression.fit import require_finite, revived
from gpbo.regression.gaps import Donors
from gpbo.regression.inducing import inducing_points, points_for_categories
from gpbo.regression.state import reference_rows
from gpbo.regression.table import describe_columns

# Rows, for two classes. Each is divided by the cube root of the number of latent functions, which
# keeps the time about the same.
CLIMBING_ROWS, EXACT_ROWS, INDUCING = 2048, 4096, 1024
_SCREENING_ROWS = 256
_NEGLIGIBLE = 0.01  # a variance of the log odds that no probability would show


def train_classifier(settings: ClassifierSettings, table: LabelledTable) -> ClassifierState:
    """Fit a table. The caller turns on 64-bit mode."""
    rng = np.random.default_rng(check_random_state(settings.random_state).randint(2**31))
    donors, gaps = Donors.among(table.X, table.fields, rng), np.isnan(table.X)
    X, n = donors.filled(table.X), len(table.X)
    examples, columns = (
        Examples.of(X, table.codes, len(table.classes)),
        describe_columns(X, table.fields),
    )
    n_latents = len(examples.gap_variance)

    def afforded(rows: int) -> int:
        return int(rows / n_latents ** (1 / 3))

    n_points = min(n, settings.n_inducing or afforded(INDUCING) + points_for_categories(columns))
    method = _choose_method(settings, n, n_latents, afforded(EXACT_ROWS), n_points)
    own = settings.kernel and [settings.kernel.as_written(columns)]
    kernels = own or DefaultKernel.readings(X, columns, range(len(columns)))
    size = max(_SCREENING_ROWS, min(n, 2 * afforded(CLIMBING_ROWS)) // 8)
    screened = examples.rows(examples.even_sample(size if n > 1.5 * size else n, rng))
    fit = find_mode(screened, kernels, columns, settings, rng)
    require_finite(fit.height, fit.gp)

    latents = _conditioned(fit, screened)
    examples = examples._replace(gap_variance=gap_effects(latents, donors, table.X, X)[1])
    sample = examples.rows(examples.even_sample(afforded(CLIMBING_ROWS), rng))
    if len(screened.X) < n:
        start, expected = carried_over(revived(fit.gp), latents, sample, rng)
        fit = climbed(start, sample, TOLERANCE, sample.sites_under(expected))
    else:
        fit = climbed(fit.gp, sample, TOLERANCE, fit.sites)
    structure = fit.log_likelihood - xlogy(sample.counts, sample.counts / len(sample.X)).sum()

    gp, expected = fit.gp, fit.held_out
    if len(sample.X) < n:
        gp, expected = carried_over(gp, _conditioned(fit, sample), examples, rng)
    if method == "sparse":
        negligible = 0.0 if settings.n_inducing else _NEGLIGIBLE
        Z = inducing_points(X, columns, gp.settled().kernel, n_points, negligible, rng)
        latents, (_, log_likelihood, held_out) = condition_sparsely(
            gp, Z, examples, expected, settings.progress
        )
    else:
        fit = fit_at(gp, examples, examples.sites_under(expected)) if len(sample.X) < n else fit
        latents, log_likelihood, held_out = (
            _conditioned(fit, examples),
            fit.log_likelihood,
            fit.held_out,
        )
    require_finite(log_likelihood, gp)
    return ClassifierState(
        fields=table.fields,
        columns=columns,
        from_frame=table.from_frame,
        target_name=table.target_name,
        classes=table.classes,
        counts=examples.counts,
        latents=latents,
        sites=fit.sites if method == "exact" else None,
        sharpness=sharpness_of(examples, held_out, rng) if settings.inference == "auto" else 1.0,
        method=method,
        log_likelihood=log_likelihood,
        structure=float(structure),
        reference_rows=reference_rows(X, rng),
        donors=donors,
        extent=np.array([X.min(axis=0), X.max(axis=0)]),
        training=LabelledRows(X, table.codes, gaps),
    )


def _choose_method(
    settings: ClassifierSettings, n: int, n_latents: int, most_exact: int, n_points: int
) -> str:
    """Resolve "auto", and refuse what memory cannot hold."""
    method, needed = settings.method, exact_bytes(n, n_latents)
    if method == "auto":
        fits = n <= most_exact and needed <= available_bytes()
        method = "exact" if fits and not settings.n_inducing else "sparse"
    if method == "exact":
        require_memory(needed, f'method="exact" on {n:,} rows', 'Use method="sparse".')
    else:
        needed = gradient_bytes(n_points, n_latents)
        require_memory(needed, f"A fit with {n_points:,} inducing points", "Lower n_inducing.")
    return method


def _conditioned(fit: ClassifierFit, examples: Examples) -> Latents:
    return ExactSites.of(examples.X, fit.sites).condition(fit.gp)
