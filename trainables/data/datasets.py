"""Locating, fingerprinting and splitting labelled image data sets. A user's data is never written to."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from sweepyard.spaces.errors import InputError, match_name

from .catalog import BUNDLED, CATALOG, download_dataset, locate_dataset
from .data_notes import describe_duplicates, describe_test_exclusions, join_notes
from .duplicates import find_duplicates
from .formats import LabelledImages
from .memmap import load_shared_arrays
from .reader_versions import CURRENT_READER, RELEASE_0_2_READER

__all__ = [
    "BUNDLED",
    "CATALOG",
    "NO_DATA",
    "DataRef",
    "LabelledImages",
    "UnusableTestSetError",
    "check_test_set",
    "identify_dataset",
    "open_data",
]

_MAX_VALIDATION_COUNT = 5000
_MIN_IMAGE_COUNT = 10

type _Splits = tuple[LabelledImages, LabelledImages]
"""The training and validation splits."""


@dataclass(frozen=True)
class DataRef:
    """A reference to a data set, with its fingerprints from when a sweep began.

    The split methods support the data sets in `CATALOG`, and return uint8 images.
    """

    name: str
    folder: str | None
    """The directory of the files; None for bundled or simulated data."""
    fingerprint: str
    note: str = field(default="", compare=False)
    """A caveat that is shown with every result, such as that the data is simulated."""
    test_fingerprint: str = ""
    """The digest of the test split. Empty if there is no test split, or if it was not recorded."""
    reader_version: int = RELEASE_0_2_READER
    """The rules by which the files were listed, decoded and split. Sweeps of release 0.2 store none."""

    def train(self) -> LabelledImages:
        """Return the official training set without the validation split, in a fixed shuffled order."""
        return _load_splits(self)[0]

    def validation(self) -> LabelledImages:
        """Return a subset of the official training set that is the same for every seed, in a fixed shuffled order."""
        return _load_splits(self)[1]

    def test(self) -> LabelledImages:
        """Return the official test set, without images of the other splits. Only an audit may call this."""
        test_set, _ = _read_test_set(self.name, self.folder, _load_splits(self))
        self.require_same_test(_compute_fingerprint(test_set))
        return test_set

    def test_sample(self, count: int) -> LabelledImages:
        """Return a fixed sample of at most `count` test images, in a fixed shuffled order."""
        data = self.test()
        return data.select_rows(np.random.RandomState(0).permutation(len(data.labels))[:count])

    def require_same(self, current: DataRef) -> None:
        """Raise `InputError` if `current`, which describes the files just read, has another fingerprint."""
        if current.fingerprint != self.fingerprint:
            raise InputError(
                f"the {self.name} data in {self.folder or 'the package'} has changed since the sweep began"
            )

    def require_same_test(self, test_fingerprint: str) -> None:
        """Raise if a test fingerprint is recorded, and `test_fingerprint`, that of the files just read, differs."""
        if self.test_fingerprint and test_fingerprint != self.test_fingerprint:
            raise InputError(
                f"the {self.name} test data in {self.folder or 'the package'} has changed (test_fingerprint is "
                f"{test_fingerprint}, expected {self.test_fingerprint}); restore the files, or run a new audit"
            )


NO_DATA = DataRef("none", None, "")


class UnusableTestSetError(InputError):
    """Only the test set is unusable. `data` describes the other splits, which suffice to resume or rescore a sweep."""

    def __init__(self, message: str, data: DataRef = NO_DATA) -> None:
        super().__init__(message)
        self.data = data


def identify_dataset(name: str | None, root: Path | None, supported: tuple[str, ...]) -> str:
    """Return the name in `supported` that matches `name`, or else that of the only data set under `root`.

    With neither `name` nor `root`, this is the bundled data set.

    Raises:
        InputError: If `name` is unknown, or `root` does not contain exactly one supported data set.
    """
    if name is not None:
        return match_name("data set", name, supported)
    if root is None:
        return BUNDLED
    matches = [name for name in supported if name != BUNDLED and locate_dataset(name, root, is_explicit=False)]
    if len(matches) != 1:
        contents = " and ".join(matches) or "no data set with a known layout"
        raise InputError(f"{root} contains {contents}; set data.name to one of {', '.join(matches or supported)}")
    return matches[0]


def open_data(name: str, root: Path | None, *, download: bool = False, reader_version: int = CURRENT_READER) -> DataRef:
    """Locate, read and fingerprint a data set, so that errors in it are reported before any trial starts.

    An unusable test set is only recorded in the note, since a search does not read it.

    Args:
        name: A key of `CATALOG`.
        root: The value of `data.root`.
        download: Download the data set if it is not under `root`.
        reader_version: The rules for splitting; a resumed sweep passes the version that it began with.

    Raises:
        InputError: If the training set is missing or damaged.
    """
    directory = None
    if name == BUNDLED:
        if root is not None:
            raise InputError(f"{BUNDLED} is bundled and takes no data.root; set data.name to the set in {root}")
    else:
        directory = locate_dataset(name, root) if root else None
        if directory is None and download:
            directory = locate_dataset(name, download_dataset(name))
        if directory is None:
            problem = (
                f"not found under {root} (looked for {CATALOG[name].describe_layouts()})" if root else "has no location"
            )
            raise InputError(f"{name} {problem}; set data.root to its directory, or data.download=true")
    data, splits = _read_training_set(name, str(directory) if directory else None, reader_version)
    try:
        test_set, excluded_count = _read_test_set(name, data.folder, splits)
    except InputError:
        return replace(data, note=join_notes(data.note, "no usable test set"))
    exclusions = describe_test_exclusions(excluded_count, excluded_count + len(test_set.labels))
    return replace(data, note=join_notes(data.note, exclusions), test_fingerprint=_compute_fingerprint(test_set))


def check_test_set(data: DataRef) -> None:
    """Raise the `InputError` that `open_data` suppressed, if a catalog data set has unusable test files."""
    if not data.test_fingerprint and CATALOG[data.name].has_test_files(Path(data.folder or "")):
        data.test()


def _read_training_set(name: str, directory: str | None, reader_version: int) -> tuple[DataRef, _Splits]:
    """Split the official training set. Copies of a validation image are dropped from the training split."""
    official_split = _read_official_split(name, directory, is_test=False)
    fingerprint = _compute_fingerprint(official_split)
    # RandomState, because NumPy guarantees that its stream is stable across releases.
    shuffled = official_split.select_rows(np.random.RandomState(0).permutation(len(official_split.labels)))
    validation_count = min(_MAX_VALIDATION_COUNT, len(shuffled.labels) // (5 if name == BUNDLED else 10))
    train = shuffled.select_rows(slice(validation_count, None))
    validation = shuffled.select_rows(slice(validation_count))
    is_duplicate = find_duplicates(train.images, validation.images)
    if is_duplicate.any() and reader_version != RELEASE_0_2_READER:
        if is_duplicate.all():
            raise InputError(f"{directory}: every {name} training image is a copy of a validation image")
        train = train.select_rows(~is_duplicate)
        fingerprint = hashlib.sha256(fingerprint.encode() + is_duplicate.tobytes()).hexdigest()[:16]
    note = describe_duplicates(int(is_duplicate.sum()), reader_version)
    return DataRef(name, directory, fingerprint, note, reader_version=reader_version), (train, validation)


def _read_test_set(name: str, directory: str | None, splits: _Splits) -> tuple[LabelledImages, int]:
    """Return the test images that are in neither of `splits`, and the number of those that are."""
    official_split = _read_official_split(name, directory, is_test=True)
    is_duplicate = np.logical_or(*(find_duplicates(official_split.images, split.images) for split in splits))
    if is_duplicate.all():
        raise InputError(f"{directory}: every image in the {name} test files is also in the training files")
    return official_split.select_rows(~is_duplicate), int(is_duplicate.sum())


def _read_official_split(name: str, directory: str | None, *, is_test: bool) -> LabelledImages:
    dataset = CATALOG[name]
    images, labels = dataset.read_split(Path(directory or ""), is_test=is_test)
    if len(images) != len(labels) or len(images) < _MIN_IMAGE_COUNT:
        raise InputError(
            f"{directory}: {len(images)} images and {len(labels)} labels; "
            f"expected equal counts of at least {_MIN_IMAGE_COUNT}"
        )
    if images.shape[1:] != dataset.shape:
        raise InputError(f"{directory}: {name} images must have shape {dataset.shape}, got {images.shape[1:]}")
    if labels.min() < 0 or labels.max() >= dataset.class_count:
        raise InputError(
            f"{directory}: {name} has labels 0 to {dataset.class_count - 1}, got {labels.min()} to {labels.max()}"
        )
    return LabelledImages(np.require(images, np.uint8, ["C", "W"]), labels.astype(np.int64))


def _compute_fingerprint(data: LabelledImages) -> str:
    digest = hashlib.sha256(data.images.data)
    digest.update(data.labels.astype("<i8").data)
    return digest.hexdigest()[:16]


@lru_cache(maxsize=1)
def _load_splits(data: DataRef) -> _Splits:
    def read_arrays() -> list[np.ndarray]:
        current, (train, validation) = _read_training_set(data.name, data.folder, data.reader_version)
        data.require_same(current)
        return [*train, *validation]

    arrays = load_shared_arrays(f"{data.name}-{data.fingerprint}-splits", 4, read_arrays)
    return LabelledImages(*arrays[:2]), LabelledImages(*arrays[2:])
