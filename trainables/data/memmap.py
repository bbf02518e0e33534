"""Arrays that are written incrementally and memory-mapped, so that all trials on a node share one copy."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from sweepyard.trainables.storage.atomic import write_atomically


@contextlib.contextmanager
def open_row_writer(
    path: Path, row_count: int, row_shape: tuple[int, ...], dtype: type = np.uint8
) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends one or more rows to the `.npy` file `path`, which appears when the block ends."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (row_count, *row_shape)}
        np.lib.format.write_array_header_1_0(file, header)

        def append_rows(rows: np.ndarray) -> None:
            file.write(rows.astype(dtype, casting="same_kind", copy=False).reshape(-1, *row_shape).tobytes())

        yield append_rows


def open_memmap(path: Path) -> np.ndarray:
    """Map the `.npy` file `path` read-only."""
    return np.load(path, mmap_mode="r")


def load_shared_arrays(
    key: str, array_count: int, create_arrays: Callable[[], Sequence[np.ndarray]]
) -> Sequence[np.ndarray]:
    """Return the result of `create_arrays`, mapped copy-on-write from a cache in a private temporary directory.

    Args:
        key: Identifies the content of the arrays.
        array_count: The number of arrays that `create_arrays` returns.
        create_arrays: Called once on each node, or on every call if the cache is unusable.
    """
    cache_directory = Path(tempfile.gettempdir(), f"sweepyard-data-{os.getuid()}")
    paths = [cache_directory / f"{key}-{index}.npy" for index in range(array_count)]
    try:
        cache_directory.mkdir(0o700, exist_ok=True)
        status = cache_directory.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{cache_directory} is accessible to other users")
        with FileLock(cache_directory / f"{key}.lock"):
            if not all(map(Path.is_file, paths)):
                for path, array in zip(paths, create_arrays(), strict=True):
                    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                        np.save(file, array)
            return [np.asarray(np.load(path, mmap_mode="c")) for path in paths]
    except OSError:
        return create_arrays()
