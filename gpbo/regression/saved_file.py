"""A saved form as one NumPy .npz archive, with its header as JSON and no pickle."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gpbo.regression.saved_form import FORMAT, Arrays, Header
from gpbo.regression.state import Training


def write(path: str | os.PathLike[str], header: Header, arrays: Arrays) -> None:
    """Write beside `path` and rename, so that a crash leaves any earlier file whole."""
    text = np.frombuffer(json.dumps(header, default=_to_json).encode(), np.uint8)
    if header["method"] == "sparse":  # its file does not grow with the table
        arrays = {name: array for name, array in arrays.items() if name not in Training._fields}
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            np.savez_compressed(file, header=text, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Header, Arrays]:
    """The form that a file holds, of whatever version."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError("format")
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError) as error:
            raise ValueError(
                f"{path} is not a saved GPRegressor, or is truncated or damaged ({error})."
            ) from error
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
