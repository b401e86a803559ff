"""Kernels as the plain values of a saved form's header."""

from collections.abc import Sequence
from typing import Any

from gpbo.core.kernel import BUILT_IN, BaseKernel, Combination, Kernel, Product, Sum
from gpbo.core.units import Column


def kernel_to_header(kernel: Any) -> Any:
    """A kernel as dicts. A user's class stays a class, which a file then holds by its name."""
    if isinstance(kernel, Combination):
        parts = [kernel_to_header(part) for part in kernel.parts]
        return {"sum" if isinstance(kernel, Sum) else "product": parts}
    if not isinstance(kernel, BaseKernel):
        return kernel
    origin = {"built_in": type(kernel).__name__} if kernel.is_built_in() else {"own": type(kernel)}
    return origin | {"settings": kernel.settings()}


def kernel_from(saved: Any, own: Sequence[type[BaseKernel]]) -> Kernel:
    if not isinstance(saved, dict):
        return saved
    for key, combination in (("sum", Sum), ("product", Product)):
        if key in saved:
            return combination.of(*(kernel_from(part, own) for part in saved[key]))
    cls = saved["own"] if "own" in saved else BUILT_IN[saved["built_in"]]
    cls = next((given for given in own if given.__name__ == cls), cls)
    if isinstance(cls, str):
        raise ValueError(
            f"This model uses a kernel of your own. Pass its class: load(path, kernels=[{cls}])."
        )
    return cls(**with_tuples(saved["settings"]))


def bound_kernels(
    saved: Sequence[Any], columns: Sequence[Column], own: Sequence[type[BaseKernel]]
) -> list[Kernel]:
    """Fitted kernels of one structure, ready to compute."""
    kernels = [kernel_from(it, own) for it in saved]
    revisions = [leaf.revision for leaf in kernels[0].as_written(columns).leaves()]
    return [
        kernel.with_leaves(
            leaf.changed(revision=revision)
            for leaf, revision in zip(kernel.learnable(columns).leaves(), revisions, strict=True)
        )
        for kernel in kernels
    ]


def with_tuples(saved: Any) -> Any:
    """JSON turns tuples into lists, which could not be hashed."""
    if isinstance(saved, dict):
        return {key: with_tuples(value) for key, value in saved.items()}
    return tuple(map(with_tuples, saved)) if isinstance(saved, list) else saved
