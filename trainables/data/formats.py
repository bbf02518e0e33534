"""Readers for the file formats in which the data sets are distributed."""

import gzip
import math
import pickle
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweepyard.spaces.errors import InputError

_CIFAR_SHAPE = (3, 32, 32)


class LabelledImages(NamedTuple):
    """Images of shape (count, channels, height, width), and their class indices."""

    images: NDArray[Any]
    labels: NDArray[Any]

    def select_rows(self, rows: NDArray[Any] | slice) -> "LabelledImages":
        """Return the samples that `rows` selects: indices, a mask or a slice."""
        return LabelledImages(self.images[rows], self.labels[rows])


def read_file[T](path: Path, reader: Callable[[Path], T]) -> T:
    """Return `reader(path)`. Any exception becomes an `InputError` that names `path`."""
    try:
        return reader(path)
    except Exception as error:
        raise InputError(f"cannot read {path}: {error or type(error).__name__}") from None


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an array in the IDX format of MNIST, which may be gzipped."""
    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if len(content) < 4 or content[:3] != b"\x00\x00\x08":
        raise ValueError("it is not an IDX file of bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"its header declares {math.prod(shape):,} values, but it contains {len(values):,}")
    return values.reshape(shape)


def read_cifar_binary(path: Path, label_bytes: int) -> LabelledImages:
    """Read records of `label_bytes` labels, of which the last is the fine label, followed by three color planes."""
    values = np.fromfile(path, np.uint8)
    record_size = label_bytes + math.prod(_CIFAR_SHAPE)
    if not len(values) or len(values) % record_size:
        raise ValueError(f"its {len(values):,} bytes are not a multiple of the record size, {record_size:,}")
    records = values.reshape(-1, record_size)
    return LabelledImages(records[:, label_bytes:].reshape(-1, *_CIFAR_SHAPE), records[:, label_bytes - 1])


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads arrays and built-in values, and refuses every other global, so that a data file cannot run code."""

    _ALLOWED_GLOBALS = frozenset(
        {("numpy", "ndarray"), ("numpy", "dtype"), ("_codecs", "encode")}
        | {(f"numpy.{core}.multiarray", "_reconstruct") for core in ("core", "_core")}
        | {(f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")}
    )

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(
                f"it references the global {module}.{name}, which is not allowed in a CIFAR file"
            )
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def read_cifar_pickle(path: Path) -> LabelledImages:
    """Read a batch of the Python version of CIFAR-10 or CIFAR-100."""
    with path.open("rb") as file:
        raw_batch = _RestrictedUnpickler(file, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in raw_batch.items()}
    labels = batch["fine_labels" if "fine_labels" in batch else "labels"]
    return LabelledImages(batch["data"].reshape(-1, *_CIFAR_SHAPE), np.asarray(labels))


def read_svhn(path: Path) -> LabelledImages:
    """Read a MATLAB file of SVHN, in which the digit 0 has the label 10."""
    from scipy.io import loadmat

    content = loadmat(path)
    labels = content["y"].ravel()
    return LabelledImages(content["X"].transpose(3, 2, 0, 1), np.where(labels == 10, 0, labels))


def load_digits_split(*, is_test: bool) -> LabelledImages:
    """Return a split of scikit-learn's 1,797 digits of 8 x 8 pixels. Every sixth image is in the test split."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    digits = LabelledImages(np.rint(bunch.images[:, None] * (255 / 16)).astype(np.uint8), bunch.target)
    return digits.select_rows((np.arange(len(digits.labels)) % 6 == 0) == is_test)
