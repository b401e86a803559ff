"""Refusing a job that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import jax
import psutil

CGROUP_OF_PROCESS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: the limit, the usage, and the cache that is counted as used.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def gradient_bytes(n: int, n_leaves: int) -> int:
    """The peak of one likelihood gradient on n points: each leaf keeps a few n × n arrays."""
    return 8 * n**2 * (2 + 3 * n_leaves)


def factorization_bytes(n: int, n_latents: int = 1) -> int:
    """The peak of building an n × n covariance, and factorizing it for each latent function."""
    return 8 * n**2 * (3 + n_latents)


def available_bytes() -> int:
    """What this process may still take on the device that JAX computes on."""
    stats = jax.devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    free = psutil.virtual_memory().available
    return max(0, min([free, *_left_under_rlimits(), *_left_in_cgroups()]))


def require_memory(needed: int, job: str, fix: str) -> None:
    """Raise a MemoryError with the size and the way out, if the job will not fit."""
    if needed > (available := available_bytes()):
        raise MemoryError(
            f"{job} needs about {needed / 2**30:,.1f} GiB, and {available / 2**30:,.1f} GiB "
            f"is free to this process. {fix}"
        )


def _left_under_rlimits() -> Iterator[int]:
    """`ulimit -v` and `ulimit -d`, which batch systems set."""
    if psutil.LINUX:
        process = psutil.Process()
        memory = process.memory_info()
        for kind, used in (psutil.RLIMIT_AS, memory.vms), (psutil.RLIMIT_DATA, memory.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - used


def _left_in_cgroups() -> Iterator[int]:
    """A container's limit, on the process's own control group or on any above it."""
    lines = CGROUP_OF_PROCESS.read_text().splitlines() if CGROUP_OF_PROCESS.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller in _CGROUP_FILES:
            limit, usage, cache = _CGROUP_FILES[controller]
            for level in Path(group), *Path(group).parents:
                folder = CGROUPS / controller / level.relative_to("/")
                with suppress(OSError, ValueError):  # not visible from here, or "max"
                    left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield left + int(stat.get(cache, 0))
