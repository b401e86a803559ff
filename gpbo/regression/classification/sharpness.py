"""How much bolder than its sites a classifier of more than two classes should be.

A label says how a row's latent values differ, and nothing of their common level. Independent sites
cannot say the one without the other, so they blur the differences, the more so the clearer the
classes are. A factor on the means makes up for that, as temperature scaling does for a network
(Guo et al., 2017), and the sites' own leave-one-out beliefs give it without a refit.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from gpbo.core.propagation import Belief
from gpbo.regression.classification.examples import Examples

_MOST, _LOG_SPREAD = 3.0, 0.3
_ROWS = 4096


def sharpness_of(examples: Examples, held_out: Belief, rng: np.random.Generator) -> float:
    """The most probable factor. Two classes have one latent function, and need none."""
    if len(held_out[0]) == 1:
        return 1.0
    some = rng.permutation(len(examples.codes))[:_ROWS]
    examples, (mean, variance) = examples.rows(some), np.array(held_out)[..., some]

    def loss(factor: float) -> float:
        evidence = examples.evidence((factor * mean, variance))
        return 0.5 * (np.log(factor) / _LOG_SPREAD) ** 2 - evidence.log_probability.sum()

    return float(minimize_scalar(loss, bounds=(1, _MOST), options={"xatol": 0.01}).x)
