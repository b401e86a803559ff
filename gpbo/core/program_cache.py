"""Compiled programs on disk, so that a new process need not compile them again.

JAX's own cache is one setting for the whole process, which is the user's to make. Loading a program
runs it, so the folder is used only if no one else can write to it. Whatever goes wrong here costs a
compilation, and nothing else.
"""

import hashlib
import os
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


def cached(digest: bytes, lowered: Any, build: Callable[[], Any]) -> Any:
    """The program of this digest from the disk or, failing that, built and stored."""
    if not IS_SUPPORTED or not (folder := _private_folder()):
        return build()
    file = folder / (hashlib.sha256(digest + _machine()).hexdigest() + _SUFFIX)
    with suppress(Exception):
        content = zlib.decompress(file.read_bytes())  # which checks its checksum
        program = deserialize_and_load(content, lowered.in_tree, lowered.out_tree)
        with suppress(OSError):
            os.utime(file)
        return program
    program = build()
    with suppress(Exception):
        content = zlib.compress(serialize(program)[0], 1)
        handle, temporary = tempfile.mkstemp(_SUFFIX, dir=folder)
        with open(handle, "wb") as opened:
            opened.write(content)
        os.replace(temporary, file)  # so another process finds all of it, or nothing
        _remove_least_recently_used(folder)
    return program


def _private_folder() -> Path | None:
    if not (name := os.environ.get("GPBO_COMPILED", user_cache_path("gpbo") / "compiled")):
        return None
    with suppress(OSError):
        (folder := Path(name)).mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
            return folder
    return None


def _machine() -> bytes:
    """Machines that share a home folder may differ in their instructions."""
    instructions = np.show_config("dicts")["SIMD Extensions"]
    versions = jax.__version__, jaxlib.__version__, os.environ.get("XLA_FLAGS")
    return repr((platform.node(), platform.machine(), instructions, versions)).encode()


def _remove_least_recently_used(folder: Path) -> None:
    files, total = {file: file.stat() for file in folder.glob(f"*{_SUFFIX}")}, 0
    for file in sorted(files, key=lambda file: -files[file].st_mtime):
        if (total := total + files[file].st_size) > MAX_BYTES:
            file.unlink(missing_ok=True)
