"""Refusing a job that cannot fit in memory, before it starts."""

import jax
import psutil

from gpbo.core.kernel_algebra import Kernel


def gradient_bytes(n: int, kernel: Kernel) -> int:
    """The peak of one likelihood gradient on n points: each leaf keeps a few n × n arrays."""
    return 8 * n**2 * (2 + 3 * len(kernel.leaves()))


def factorization_bytes(n: int) -> int:
    """The peak of building and factorizing one n × n covariance."""
    return 8 * n**2 * 4


def available_bytes() -> int:
    """What is free on the device that JAX computes on."""
    stats = jax.devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available


def require_memory(needed: int, job: str, fix: str) -> None:
    """Raise a MemoryError with the size and the way out, if the job will not fit."""
    if needed > (available := available_bytes()):
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB "
            f"is free. {fix}"
        )
