"""MNIST, read from the four IDX files that ship with the project."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

N_TRAIN = 50_000
SPLIT_SEED = 8675309
N_PIXELS = 28 * 28


class MNIST(NamedTuple):
    """Images as (784, n) pixels in [0, 1], and their labels as (10, n) one-hot columns."""

    Xs_tr: np.ndarray
    Ys_tr: np.ndarray
    Xs_va: np.ndarray
    Ys_va: np.ndarray
    Xs_te: np.ndarray
    Ys_te: np.ndarray


def load_MNIST_dataset_with_validation_split() -> MNIST:
    """Return 50,000 training, 10,000 validation and 10,000 test examples, in float32."""
    images, labels = _read("train")
    order = np.random.RandomState(SPLIT_SEED).permutation(len(labels))
    train, validation = order[:N_TRAIN], order[N_TRAIN:]
    return MNIST(
        *_as_columns(images[train], labels[train]),
        *_as_columns(images[validation], labels[validation]),
        *_as_columns(*_read("t10k")),
    )


def _read(part: str) -> tuple[np.ndarray, np.ndarray]:
    images = _read_idx(f"{part}-images-idx3-ubyte.gz", header_bytes=16)
    return images.reshape(-1, N_PIXELS), _read_idx(f"{part}-labels-idx1-ubyte.gz", header_bytes=8)


def _read_idx(name: str, header_bytes: int) -> np.ndarray:
    package = Path(__file__).parents[1]
    # The wheel holds data/ inside the package, and a clone holds it beside the package.
    folder = package / "data" if (package / "data").is_dir() else package.with_name("data")
    content = gzip.decompress((folder / name).read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)


def _as_columns(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # JAX uses 64-byte-aligned memory in place. A copy would take as long as five epochs.
    memory = np.empty(4 * images.size + 64, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][: 4 * images.size].view(np.float32)
    pixels = np.divide(images, np.float32(255), out=aligned.reshape(images.shape))
    return pixels.T, np.eye(10, dtype=np.float32)[labels].T
