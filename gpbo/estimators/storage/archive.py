"""A saved form as one NumPy .npz archive, with its header as JSON and no pickle."""

import json
import os
import stat
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, Any]

REGRESSOR, CLASSIFIER = "gpbo model", "gpbo classifier"  # the formats
_ESTIMATORS = {REGRESSOR: "GPRegressor", CLASSIFIER: "GPClassifier"}
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError


def write(path: str | os.PathLike[str], header: Header, arrays: Arrays) -> None:
    """Write beside `path` and rename, so that a crash leaves any earlier file whole."""
    text = np.frombuffer(json.dumps(header, default=_to_json).encode(), np.uint8)
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    earlier = path.stat() if path.exists() else None
    try:
        temporary.touch(0o600 if earlier else 0o666)
        with temporary.open("wb") as file:
            # The header comes last, since damage to a zip's directory can hide all later members.
            np.savez_compressed(file, **arrays, header=text)
            file.flush()
            os.fsync(file.fileno())
        if earlier:  # the file holds the training rows, so no one new may read it
            mode = earlier.st_mode
            try:
                if temporary.stat().st_gid != earlier.st_gid:
                    os.chown(temporary, -1, earlier.st_gid)
            except PermissionError:
                mode &= ~stat.S_IRWXG
            temporary.chmod(stat.S_IMODE(mode))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], name: str) -> tuple[Header, Arrays]:
    """The form of this name that a file holds, of whatever version."""
    wanted = _ESTIMATORS[name]
    with open(path, "rb") as file:
        try:
            # NumPy would parse a member before it reaches the checksum.
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].tobytes())
            found = _ESTIMATORS[header["format"]]
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a saved {wanted}, or is truncated or damaged ({error})."
            ) from error
    if found != wanted:
        raise ValueError(f"{path} holds a {found}: open it with {found}.load.")
    return header, arrays


def _to_json(value: Any) -> Any:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.random.RandomState):
        return None  # the fit has already consumed it
    raise ValueError(
        f"Cannot save {value!r}: column names and kernel settings must be strings or numbers."
    )
