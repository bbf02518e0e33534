"""The supported data sets: their constants, their standard layouts on disk, and their downloads."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sweepyard.spaces.errors import InputError, normalize_name

from . import formats
from .formats import LabelledImages, read_file

BUNDLED = "digits"

type SplitReader = Callable[[list[Path]], LabelledImages]


@dataclass(frozen=True)
class Layout:
    """One distribution format of a data set."""

    directories: tuple[str, ...]
    """The standard locations of the files, relative to `data.root`."""
    train_files: tuple[str, ...]
    test_files: tuple[str, ...]
    read_files: SplitReader


@dataclass(frozen=True)
class Dataset:
    shape: tuple[int, int, int]
    """Channels, height and width."""
    class_count: int
    layouts: tuple[Layout, ...] = ()
    """Empty for the bundled data set."""
    torchvision_class: str = ""
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)
    mirror: bool = False
    """Whether a horizontal flip preserves the label."""
    shift: int = 0
    """The maximum translation in augmentation, in pixels."""
    class_names: tuple[str, ...] = ()
    """Empty if the classes are known by their indices."""

    def read_split(self, directory: Path, *, is_test: bool) -> LabelledImages:
        """Read the official training or test set from `directory`.

        Raises:
            InputError: If a file is missing or damaged.
        """
        if not self.layouts:
            return formats.load_digits_split(is_test=is_test)
        layout = self._detect_layout(directory)
        paths = []
        for name in layout.test_files if is_test else layout.train_files:
            if (path := _find_file(directory, name)) is None:
                raise InputError(f"{directory / name} is missing")
            paths.append(path)
        return layout.read_files(paths)

    def has_test_files(self, directory: Path) -> bool:
        """Return whether any file of the test set is in `directory`."""
        if not self.layouts:
            return True
        return any(_find_file(directory, name) for name in self._detect_layout(directory).test_files)

    def describe_layouts(self) -> str:
        """Return the relative path of the first training file in each layout, for error messages."""
        return " or ".join(f"{layout.directories[0]}/{layout.train_files[0]}" for layout in self.layouts)

    def _detect_layout(self, directory: Path) -> Layout:
        present_layouts = (layout for layout in self.layouts if _find_file(directory, layout.train_files[0]))
        return next(present_layouts, self.layouts[0])


def _create_batch_reader(read_batch: Callable[[Path], LabelledImages]) -> SplitReader:
    def read_batches(paths: list[Path]) -> LabelledImages:
        images, labels = zip(*(read_file(path, read_batch) for path in paths), strict=True)
        return LabelledImages(np.concatenate(images), np.concatenate(labels))

    return read_batches


def _read_idx_pair(paths: list[Path]) -> LabelledImages:
    images, labels = (read_file(path, formats.read_idx) for path in paths)
    return LabelledImages(images[:, None], labels)


def _create_idx_dataset(torchvision_class: str, class_names: tuple[str, ...] = ()) -> Dataset:
    layout = Layout(
        directories=(f"{torchvision_class}/raw", torchvision_class),
        train_files=("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
        test_files=("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
        read_files=_read_idx_pair,
    )
    return Dataset((1, 28, 28), 10, (layout,), torchvision_class, class_names=class_names)


def _scale_to_unit_range(*pixel_values: float) -> tuple[float, ...]:
    return tuple(value / 255 for value in pixel_values)


_CIFAR10_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_CIFAR10_LAYOUTS = (
    Layout(
        ("cifar-10-batches-bin",),
        tuple(f"{name}.bin" for name in _CIFAR10_BATCHES),
        ("test_batch.bin",),
        _create_batch_reader(partial(formats.read_cifar_binary, label_bytes=1)),
    ),
    Layout(
        ("cifar-10-batches-py",), _CIFAR10_BATCHES, ("test_batch",), _create_batch_reader(formats.read_cifar_pickle)
    ),
)
_CIFAR100_LAYOUTS = (
    Layout(
        ("cifar-100-binary",),
        ("train.bin",),
        ("test.bin",),
        _create_batch_reader(partial(formats.read_cifar_binary, label_bytes=2)),
    ),
    Layout(("cifar-100-python",), ("train",), ("test",), _create_batch_reader(formats.read_cifar_pickle)),
)
_SVHN_LAYOUT = Layout(("svhn",), ("train_32x32.mat",), ("test_32x32.mat",), _create_batch_reader(formats.read_svhn))

CATALOG = {
    BUNDLED: Dataset(shape=(1, 8, 8), class_count=10),
    "mnist": _create_idx_dataset("MNIST"),
    "fashion-mnist": _create_idx_dataset(
        "FashionMNIST",
        ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"),
    ),
    "cifar10": Dataset(
        shape=(3, 32, 32),
        class_count=10,
        layouts=_CIFAR10_LAYOUTS,
        torchvision_class="CIFAR10",
        mean=_scale_to_unit_range(125.3, 123.0, 113.9),
        std=_scale_to_unit_range(63.0, 62.1, 66.7),
        mirror=True,
        shift=4,
        class_names=("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
    "cifar100": Dataset(
        shape=(3, 32, 32),
        class_count=100,
        layouts=_CIFAR100_LAYOUTS,
        torchvision_class="CIFAR100",
        mean=_scale_to_unit_range(129.3, 124.1, 112.4),
        std=_scale_to_unit_range(68.2, 65.4, 70.4),
        mirror=True,
        shift=4,
    ),
    "svhn": Dataset(shape=(3, 32, 32), class_count=10, layouts=(_SVHN_LAYOUT,), torchvision_class="SVHN", shift=4),
}
_SAME_FILE_NAMES = {"mnist": "fashion-mnist", "fashion-mnist": "mnist"}


def locate_dataset(name: str, root: Path, *, is_explicit: bool = True) -> Path | None:
    """Return the directory with the files of the data set `name`, or None if there is none.

    Args:
        name: A key of `CATALOG`.
        root: That directory, or its standard ancestor.
        is_explicit: Whether the user set `data.name`. MNIST and Fashion-MNIST have the same file names, so without
            it the name of the directory must identify the data set. With it, it must not identify the other one.

    Raises:
        InputError: If `root` is not a readable directory.
    """
    if not root.is_dir():
        raise InputError(f"data.root: {root} is not a directory")
    other_name = _SAME_FILE_NAMES.get(name)
    for layout in CATALOG[name].layouts:
        for relative_path in (*layout.directories, f"{name}/{layout.directories[0]}", "raw", ""):
            directory = _find_subdirectory(root, relative_path)
            if directory is None or not _find_file(directory, layout.train_files[0]):
                continue
            is_raw = normalize_name(directory.name) == "raw"
            directory_name = normalize_name(directory.parent.name if is_raw else directory.name)
            if other_name is None or directory_name == normalize_name(name):
                return directory
            if is_explicit and directory_name != normalize_name(other_name):
                return directory
    return None


def download_dataset(name: str) -> Path:
    """Download the data set `name` with torchvision into the user's cache, and return the root to locate it in.

    Raises:
        InputError: If the download fails.
    """
    import torchvision

    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sweepyard" / "data"
    dataset_class = getattr(torchvision.datasets, CATALOG[name].torchvision_class)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if name == "svhn":
                for split in ("train", "test"):
                    dataset_class(root / name, split=split, download=True)
            else:
                dataset_class(root, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"could not download {name} ({' '.join(str(error).split())}); set data.root instead") from None
    return root


def _find_subdirectory(directory: Path, relative_path: str) -> Path | None:
    """Resolve `relative_path`, comparing its components by `normalize_name`."""
    for component in map(normalize_name, Path(relative_path).parts):
        matches = (path for path in _list_entries(directory) if normalize_name(path.name) == component)
        if (subdirectory := next(filter(Path.is_dir, matches), None)) is None:
            return None
        directory = subdirectory
    return directory


def _find_file(directory: Path, name: str) -> Path | None:
    """Match `name` case-insensitively. An IDX file may also be gzipped, or have `.idx` in its name once extracted."""
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx")) if "-idx" in name else (name,)
    return next((path for path in _list_entries(directory) if path.name.lower() in spellings and path.is_file()), None)


def _list_entries(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"cannot read {directory}: {error.strerror}") from None
