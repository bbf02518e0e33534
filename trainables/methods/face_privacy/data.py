"""Discovery and fingerprinting of face images with their identities and attributes."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.data_notes import describe_duplicates, join_notes
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.image_index import (
    IndexedImage,
    count_duplicates,
    digest_json,
    extend_fingerprint,
    index_images,
    list_images,
)
from sweepyard.trainables.data.image_io import digest_bytes
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER

from . import generated_faces
from .annotations import (
    AttributeTable,
    is_image_name,
    normalize_identity,
    normalize_key,
    read_attributes,
    read_identities,
)

_TABLE_SUFFIXES = (".txt", ".csv", ".tsv")


@dataclass(frozen=True)
class FaceImage:
    """An image of `person`. `name` identifies it in error messages."""

    name: str
    person: str
    digest: str
    attribute_row: int | None
    """Its row in the attribute table, or None if it has none."""
    read: Callable[[], Image.Image]
    file: IndexedImage | None = None
    """None for a generated face."""


@dataclass(frozen=True)
class FaceIndex:
    """The distinct images of a data set, with their attributes and the data note."""

    faces: list[FaceImage]
    attributes: AttributeTable
    note: str = ""


class _LabeledPath(NamedTuple):
    path: Path
    person: str
    attribute_row: int | None


_index_cache: dict[str, FaceIndex] = {}
"""The index that was opened last, by its fingerprint."""


def open_data(name: str | None, root: Path | None, reader_version: int = CURRENT_READER) -> DataRef:
    """Index the faces under `root`, or refer to the generated faces if `root` is None.

    Args:
        name: The layout, or None to infer it.
        root: The data directory.
        reader_version: The rules for listing, decoding and deduplicating images.

    Returns:
        A reference whose fingerprints both cover all images, because the options of `faces` select the test split.

    Raises:
        InputError: If the images or their annotations are missing or ambiguous.
    """
    if root is None:
        if name not in (None, "generated"):
            raise InputError(f"{name} has no location; set data.root to its directory")
        version = generated_faces.VERSION
        return DataRef("generated", None, version, "drawn faces", version, reader_version)
    if name == "generated":
        raise InputError("generated faces take no data.root; set data.name to celeba or folders")
    if not root.is_dir():
        raise InputError(f"data.root: {root} is not a directory")
    root = next((path for path in root.iterdir() if path.name.lower() == "celeba" and path.is_dir()), root)
    name = name or ("celeba" if _find_tables(root, "identity") and _find_tables(root, "list_attr") else "folders")
    index = _index_celeba(root, reader_version) if name == "celeba" else _index_directories(root, reader_version)
    fingerprint = _fingerprint_index(index, reader_version)
    _index_cache.clear()
    _index_cache[fingerprint] = index
    return DataRef(name, str(root), fingerprint, index.note, fingerprint, reader_version)


def load_face_index(data: DataRef) -> FaceIndex:
    """Return the index of `data`. If it has to be opened again and has changed, raise `InputError`."""
    if data.folder is None:
        return _index_generated_faces()
    if data.fingerprint not in _index_cache:
        data.require_same(open_data(data.name, Path(data.folder), data.reader_version))
    return _index_cache[data.fingerprint]


def _fingerprint_index(index: FaceIndex, reader_version: int) -> str:
    keys = [normalize_key(name) for name in index.attributes.names]
    column_order = sorted(range(len(keys)), key=lambda column: keys[column])
    metadata = [sorted(keys), [(face.person, face.digest) for face in index.faces]]
    rows = [face.attribute_row for face in index.faces if face.attribute_row is not None]
    hasher = hashlib.sha256(json.dumps(metadata).encode())
    hasher.update((index.attributes.values[rows] == 1)[:, column_order].tobytes())
    fingerprint = hasher.hexdigest()[:16]
    # Images without attributes determine which people are eligible for the unseen splits.
    unannotated_digests = [face.digest for face in index.faces if face.attribute_row is None]
    if unannotated_digests and reader_version != RELEASE_0_2_READER:
        fingerprint = digest_json([fingerprint, unannotated_digests])
    return extend_fingerprint(fingerprint, (face.file for face in index.faces if face.file))


@cache
def _index_generated_faces() -> FaceIndex:
    people, values = generated_faces.generate_labels()
    faces = [
        FaceImage(
            name=f"face {row}",
            person=str(person),
            digest=digest_bytes(b"%d" % row),
            attribute_row=row,
            read=partial(generated_faces.draw_face, person, row, values[row]),
        )
        for row, person in enumerate(people)
    ]
    return FaceIndex(
        faces, AttributeTable(Path("the generated faces"), list(generated_faces.ATTRIBUTES), {}, values, [])
    )


def _find_tables(root: Path, prefix: str) -> list[Path]:
    """Return the annotation files in `root` and its `Anno` directory whose lowercase names start with `prefix`."""
    directories = [root, *(path for path in root.iterdir() if path.name.lower() == "anno" and path.is_dir())]
    paths = (
        path for directory in directories for path in directory.iterdir() if path.suffix.lower() in _TABLE_SUFFIXES
    )
    return sorted(
        path for path in paths if path.name.lower().startswith(prefix) and not path.name.startswith((".", "~"))
    )


def _require_one_table(paths: list[Path], root: Path, description: str) -> Path:
    if not paths:
        raise InputError(f"{root} holds no {description}")
    if len(paths) > 1:
        raise InputError(f"{root} holds both {paths[0].name} and {paths[1].name}; keep one")
    return paths[0]


def _index_celeba(root: Path, reader_version: int) -> FaceIndex:
    people = read_identities(_require_one_table(_find_tables(root, "identity"), root, "identity_CelebA.txt"))
    attributes = read_attributes(_require_one_table(_find_tables(root, "list_attr"), root, "list_attr_celeba.txt"))
    image_directory = next((path for path in sorted(root.rglob("[iI][mM][gG]_[aA]*")) if path.is_dir()), root)
    paths_by_key = _group_by_trailing_components(list_images(image_directory, reader_version))
    entries = [
        _LabeledPath(_require_one_image(paths_by_key[key], key), person, attributes.rows.get(key))
        for key, person in people.items()
        if key in paths_by_key
    ]
    if not entries:
        raise InputError(f"none of the {len(people):,} images that the identity file lists is under {image_directory}")
    missing_count = len(people) - len(entries)
    note = f"{missing_count:,} listed photos are missing" if missing_count else ""
    return _build_index(entries, attributes, reader_version, note)


def _index_directories(root: Path, reader_version: int) -> FaceIndex:
    """Index the `folders` layout. An image's own attribute row takes precedence over its person's."""
    paths = list_images(root, reader_version)
    for path in paths:
        if path.parent == root:
            raise InputError(f"{path} is outside the per-person directories; for CelebA, add its two annotation files")
    directory_names = {path: path.relative_to(root).parts[0] for path in paths}
    person_keys = set(map(normalize_key, directory_names.values()))
    tables = _find_tables(root, "attr") or [path for path in _find_tables(root, "") if path.suffix.lower() != ".txt"]
    table_path = _require_one_table(tables, root, "attributes.csv beside one directory per person")
    attributes = read_attributes(table_path, lambda cell: is_image_name(cell) or normalize_key(cell) in person_keys)
    paths_by_key = _group_by_trailing_components(paths)
    image_rows = {}
    for key, row in attributes.rows.items():
        if key in paths_by_key:
            image_rows[_require_one_image(paths_by_key[key], key)] = row
        elif key not in person_keys:
            raise InputError(f"{table_path}, line {attributes.line_numbers[row]}: there is no image {key} under {root}")
    entries = [
        _LabeledPath(path, normalize_identity(name), image_rows.get(path, attributes.rows.get(normalize_key(name))))
        for path, name in directory_names.items()
    ]
    return _build_index(entries, attributes, reader_version)


def _group_by_trailing_components(paths: list[Path]) -> dict[str, list[Path]]:
    """Map the normalized last one, two and three components of each path to the paths that end with them."""
    paths_by_key = defaultdict(list)
    for path in paths:
        for component_count in (1, 2, 3):
            paths_by_key[normalize_key("/".join(path.parts[-component_count:]))].append(path)
    return paths_by_key


def _require_one_image(paths: list[Path], key: str) -> Path:
    if len(paths) > 1:
        raise InputError(f"{key} could be {paths[0]} or {paths[1]}; include its directory in the name")
    return paths[0]


def _build_index(
    entries: list[_LabeledPath], attributes: AttributeTable, reader_version: int, note: str = ""
) -> FaceIndex:
    """Keep one copy of each image, so that none can be in two splits. A damaged file is an error only if selected.

    A copy under two people goes to the one with more images, so that an enrolled person is not also an unseen one.
    """
    files = index_images([entry.path for entry in entries], reader_version, "Reading photos", allow_damaged=True)
    image_counts = Counter(entry.person for entry in entries)

    def rank_copy(candidate: tuple[IndexedImage, _LabeledPath]) -> tuple[int | str, ...]:
        file, entry = candidate
        if reader_version == RELEASE_0_2_READER:
            return (entry.person,)
        return -image_counts[entry.person], entry.person, entry.attribute_row is None, file.digest

    distinct_faces: dict[str, FaceImage] = {}
    for file, entry in sorted(zip(files, entries, strict=True), key=rank_copy):
        face = FaceImage(str(entry.path), entry.person, file.digest, entry.attribute_row, file.read, file)
        distinct_faces.setdefault(file.duplicate_key, face)
    faces = sorted(distinct_faces.values(), key=lambda face: face.digest)
    if reader_version == RELEASE_0_2_READER:
        files = [face.file for face in faces if face.file]
    return FaceIndex(faces, attributes, join_notes(note, describe_duplicates(count_duplicates(files), reader_version)))
