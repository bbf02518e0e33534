"""Selection of the enrolled and the unseen people. No image and no unseen person is in two splits."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.image_io import map_in_threads

from .data import FaceImage, load_face_index
from .pseudonyms import resolve_identities

SPLIT_NAMES = ("train", "validation", "test")


class SelectionOptions(Protocol):
    """The options of the `faces` stage that determine the selection."""

    identities: tuple[str, ...]
    people: int
    attributes: tuple[str, ...]
    held_out: int
    strangers: int

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Selection:
    """The images of a sweep. `people` are the enrolled people, whom the recognizer classifies."""

    people: list[str]
    attributes: list[str]
    splits: dict[str, list[FaceImage]]
    """The `SPLIT_NAMES` of the enrolled people, and then those of the others, with the prefix `unseen_`."""
    attribute_values: np.ndarray
    """One row for each image of `splits`, in that order."""


def select_faces(data: DataRef, options: SelectionOptions) -> Selection:
    """Select the people and attributes that `options` specifies, and split their images.

    Raises:
        InputError: If there are too few people or images, or the attributes are missing or constant.
    """
    face_index = load_face_index(data)
    columns = face_index.attributes.select_columns(options.attributes)
    faces_by_person: dict[str, list[FaceImage]] = defaultdict(list)
    for face in face_index.faces:
        faces_by_person[face.person].append(face)
    people = _select_people(faces_by_person, options)

    splits: dict[str, list[FaceImage]] = {name: [] for name in SPLIT_NAMES}
    for person in people:
        faces = faces_by_person.pop(person)
        if len(faces) < 3:
            raise InputError(
                f"identity {person} needs at least 3 images for training, validation and test, got {len(faces)}; "
                "lower faces.people, or list other people in faces.identities"
            )
        test_count = min(options.held_out, max(len(faces) // 4, 1))
        splits["validation"] += faces[:test_count]
        splits["test"] += faces[test_count : 2 * test_count]
        splits["train"] += faces[2 * test_count :]
    unseen_faces = [faces[0] for faces in faces_by_person.values() if faces[0].attribute_row is not None]
    splits |= {f"unseen_{name}": unseen_faces[index : options.strangers : 3] for index, name in enumerate(SPLIT_NAMES)}

    selected_faces = [face for split in splits.values() for face in split]
    for face in selected_faces:
        if face.attribute_row is None:
            raise InputError(f"{face_index.attributes.path} has no row for {face.name}")
    values = np.stack(list(columns.values()), 1)[np.array([face.attribute_row for face in selected_faces])]
    validation_values = values[len(splits["train"]) :][: len(splits["validation"])]
    if not (validation_values.any(0) & ~validation_values.all(0)).any():
        raise InputError(f"all validation images have the same {', '.join(columns)}, so there is nothing to hide")
    return Selection(people, list(columns), splits, values)


def _select_people(faces_by_person: dict[str, list[FaceImage]], options: SelectionOptions) -> list[str]:
    if options.identities:
        people = resolve_identities(options.identities, faces_by_person)
    else:
        ranking = sorted(faces_by_person, key=lambda person: (-len(faces_by_person[person]), len(person), person))
        people = ranking[: options.people]
    if len(set(people)) < max(len(people), 2):
        raise InputError(f"there must be at least two people to recognize, each named once; got {', '.join(people)}")
    return sorted(people, key=lambda person: (len(person), person))


@lru_cache(maxsize=1)
def check_selection(data: DataRef, options: SelectionOptions) -> None:
    """Decode every selected image, so that a damaged one raises `InputError` before any trial starts."""
    faces = [face for split in select_faces(data, options).splits.values() for face in split]
    if data.folder:
        list(map_in_threads(lambda face: face.read().size, faces))
