"""The versioned form in which a fitted classifier is saved or pickled, laid out as a regressor's.

An exact one holds its rows and their sites, and is factorized again on loading. A sparse one holds
each latent function's posterior over the inducing points.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpbo.core.memory import require_memory
from gpbo.core.noise import Noise
from gpbo.core.process import GP
from gpbo.core.propagation import ExactSites, Sites, exact_bytes, latent_gp
from gpbo.core.runtime import float64
from gpbo.regression import saved_parts
from gpbo.regression.classification.state import ClassifierState, LabelledRows
from gpbo.regression.saved_file import Arrays, Form, Header
from kernels import BaseKernel

_NAME, VERSION = "gpbo classifier", 1
_SCALARS = "from_frame", "target_name", "method", "log_likelihood", "structure", "sharpness"


def _to_saved_form(settings: Mapping[str, Any], state: ClassifierState) -> tuple[Header, Arrays]:
    header, arrays = saved_parts.of(settings, state, [state.kernel])
    header |= {name: getattr(state, name) for name in _SCALARS} | {
        "format": _NAME,
        "version": VERSION,
        "classes": state.classes.tolist(),
        "classes_dtype": state.classes.dtype.str,
    }
    arrays |= {"counts": state.counts, "means": [latent.gp.mean for latent in state.latents]}
    arrays |= {"sites": state.sites} if state.sites else saved_parts.sparse_arrays(state.latents)
    arrays |= state.training._asdict() if state.training else {}
    return header, {name: np.asarray(array) for name, array in arrays.items()}


def _from_saved_form(
    header: Header, arrays: Arrays, name: object, kernels: Sequence[type[BaseKernel]] = ()
) -> tuple[dict[str, Any], ClassifierState]:
    saved_parts.require_known_version(header, VERSION, name)
    settings, [kernel], parts = saved_parts.read(header, arrays, kernels)
    gp = GP(Noise(0.0), kernel, mean=arrays["means"])
    sites = Sites(*arrays["sites"]) if "sites" in arrays else None
    with float64():
        if sites:
            needed = exact_bytes(len(arrays["X"]), len(gp.mean))
            require_memory(needed, f"Loading {name}", "Load it on a larger machine.")
            latents = ExactSites.of(arrays["X"], sites).condition(gp)
        else:
            each = range(len(gp.mean))
            latents = [saved_parts.sparse_posterior(arrays, latent_gp(gp, k), k) for k in each]
    rows = LabelledRows._make(map(arrays.get, LabelledRows._fields)) if "X" in arrays else None
    return settings, ClassifierState(
        classes=np.array(header["classes"], header["classes_dtype"]),
        counts=arrays["counts"],
        latents=latents,
        sites=sites,
        training=rows,
        **parts,
        **{name: header[name] for name in _SCALARS},
    )


CLASSIFIER_FORM = Form(_NAME, _to_saved_form, _from_saved_form)
