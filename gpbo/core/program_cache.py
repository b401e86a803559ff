"""Compiled programs on disk, so that a new process need not trace or compile them again.

JAX's own cache is one setting for the whole process, which is the user's to make. Loading a program
runs it, so the folder is used only if no one else can write to it. Whatever goes wrong here costs a
compilation, and nothing else. As with Python's bytecode, an edit to our source outdates them all.
"""

import functools
import hashlib
import os
import pickle
import platform
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from platformdirs import user_cache_path

IS_SUPPORTED = jax.__version_info__ >= (0, 10, 2)  # earlier ones log false errors at every load
MAX_BYTES = 256 * 2**20
_SUFFIX = ".gpbo-program"  # the folder may hold other files, which are never touched

_ROOT = Path(__file__).parents[2]
# As they were when they were imported, since that is the code that runs.
_SOURCES = sorted(
    (str(file), file.stat().st_mtime_ns, file.stat().st_size)
    for file in [*_ROOT.glob("kernels.py"), *_ROOT.glob("gpbo/**/*.py")]
)


def cached(signature: str, arguments: tuple[Any, ...], build: Callable[[], Any]) -> Any:
    """The program for this function and these kinds of arguments from the disk, or built anew."""
    if not IS_SUPPORTED or not (folder := _private_folder()):
        return build()
    file = folder / (hashlib.sha256(signature.encode() + _environment()).hexdigest() + _SUFFIX)
    _link_lapack()
    with suppress(Exception):
        code, outputs = pickle.loads(zlib.decompress(file.read_bytes()))  # zlib has a checksum
        program = deserialize_and_load(code, jax.tree.structure((arguments, {})), outputs)
        with suppress(OSError):
            os.utime(file)
        return program
    program = build()
    with suppress(Exception):
        code, _, outputs = serialize(program)  # the inputs' structure may name a user's columns
        content = zlib.compress(pickle.dumps((code, outputs)), 1)
        handle, temporary = tempfile.mkstemp(_SUFFIX, dir=folder)
        with open(handle, "wb") as opened:
            opened.write(content)
        os.replace(temporary, file)  # so another process finds all of it, or nothing
        _remove_least_recently_used(folder)
    return program


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK's routines when it first lowers one. Until then a loaded call crashes."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _private_folder() -> Path | None:
    if not (name := os.environ.get("GPBO_COMPILED", user_cache_path("gpbo") / "compiled")):
        return None
    with suppress(OSError):
        (folder := Path(name)).mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
            return folder
    return None


def _environment() -> bytes:
    """Machines that share a home folder may differ in their instructions."""
    instructions = np.show_config("dicts")["SIMD Extensions"]
    versions = jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS")
    return repr((platform.node(), platform.machine(), instructions, versions, _SOURCES)).encode()


def _remove_least_recently_used(folder: Path) -> None:
    files, total = {file: file.stat() for file in folder.glob(f"*{_SUFFIX}")}, 0
    for file in sorted(files, key=lambda file: -files[file].st_mtime):
        if (total := total + files[file].st_size) > MAX_BYTES:
            file.unlink(missing_ok=True)
