"""Listing the image files below a directory, and the files that are skipped, by reason."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.storage.staging import is_staging_name

from .image_formats import AMBIGUOUS_SUFFIXES, RAW_SUFFIXES, SUFFIXES, UNSUPPORTED_SUFFIXES, has_image_header

MAX_FILES = 2_000_000
_MAX_EXAMPLE_COUNT = 3
_SYSTEM_DIRECTORY_PREFIXES = (".", "__", "@eaDir")


@dataclass
class ImageListing:
    """The image files below `root`, and the paths that were skipped."""

    root: Path
    images: list[Path] = field(default_factory=list)
    skipped_files: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    skipped_directories: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """Both map a reason to paths. The files inside a skipped directory are not counted."""

    def describe_skipped(self) -> str:
        """Return the counts and reasons with examples, or an empty string if nothing was skipped."""
        clauses = []
        for singular, plural, paths_by_reason in (
            ("file", "files", self.skipped_files),
            ("directory", "directories", self.skipped_directories),
        ):
            if count := sum(map(len, paths_by_reason.values())):
                reasons = ", ".join(self._describe_reason(*entry) for entry in sorted(paths_by_reason.items()))
                clauses.append(f"skipped {count:,} {singular if count == 1 else plural}: {reasons}")
        if not clauses:
            return ""
        noun = "image" if len(self.images) == 1 else "images"
        return f"Found {len(self.images):,} {noun} in {self.root}; {'; '.join(clauses)}."

    def _describe_reason(self, reason: str, paths: list[Path]) -> str:
        examples = [repr(str(path.relative_to(self.root))) for path in sorted(paths)[:_MAX_EXAMPLE_COUNT]]
        if len(paths) > _MAX_EXAMPLE_COUNT:
            examples.append("...")
        return f"{len(paths):,} {reason} ({', '.join(examples)})"


def list_images(root: Path, suffixes: Collection[str] = SUFFIXES) -> ImageListing:
    """List the files below `root` that have one of the lowercase `suffixes`, sorted by path."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory")
    listing = ImageListing(root)
    for path in walk_files(root, listing.skipped_directories):
        if reason := _get_skip_reason(path, suffixes):
            listing.skipped_files[reason].append(path)
        else:
            listing.images.append(path)
    listing.images.sort()
    return listing


def _get_skip_reason(path: Path, suffixes: Collection[str]) -> str | None:
    suffix = path.suffix.lower()
    if path.name.startswith("."):
        return "hidden"
    if suffix in suffixes:
        return "not in an image format" if suffix in AMBIGUOUS_SUFFIXES and not has_image_header(path) else None
    if suffix in SUFFIXES:
        return "in a format that was not read when the sweep was created"
    if suffix in RAW_SUFFIXES:
        return "in a camera raw format, which must be converted first"
    if suffix in UNSUPPORTED_SUFFIXES:
        return "in an unsupported format"
    return "without an image suffix"


def walk_files(root: Path, skipped_directories: dict[str, list[Path]] | None = None) -> Iterator[Path]:
    """Yield the files below `root`, following links. Directories that are not entered go to `skipped_directories`."""
    skipped = {} if skipped_directories is None else skipped_directories
    visited_paths = set()
    file_count = 0

    def record_error(error: OSError) -> None:
        skipped.setdefault("unreadable", []).append(Path(error.filename))

    for directory, subdirectories, names in os.walk(root, onerror=record_error, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            skipped.setdefault("already listed under another path", []).append(Path(directory))
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        file_count += len(names)
        if file_count > MAX_FILES:
            raise InputError(f"{root} contains more than the limit of {MAX_FILES:,} files")
        excluded = {
            name for name in subdirectories if name.startswith(_SYSTEM_DIRECTORY_PREFIXES) or is_staging_name(name)
        }
        for name in excluded:
            skipped.setdefault("hidden, system or temporary", []).append(Path(directory, name))
        subdirectories[:] = sorted(set(subdirectories) - excluded)
        yield from (Path(directory, name) for name in names)
