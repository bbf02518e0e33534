"""Removal of people's names from checkpoints and exports."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from sweepyard.trainables.data.image_io import fold_name
from sweepyard.trainables.training.modules import load_constructor_arguments

_IMAGE_LABEL = re.compile(r"image-[0-9a-f]{16}")


def label_by_image(digest: str) -> str:
    """Return the class label of the person in the file with `digest`. It is independent of the person's name."""
    return f"image-{digest}"


def list_ordinal_labels(count: int) -> list[str]:
    """Return `count` class labels that consist of consecutive numbers."""
    return [f"person {number}" for number in range(1, count + 1)]


def redact_labels(labels: Sequence[str]) -> list[str]:
    """Replace a recogniser's class labels by ordinals, unless they come from `label_by_image`."""
    return list(labels) if all(map(_IMAGE_LABEL.fullmatch, labels)) else list_ordinal_labels(len(labels))


def redact_state(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's `parts` without the names that release 0.2 stored with each recogniser."""
    redacted = dict(parts)
    for name, value in parts.items():
        if isinstance(value, Mapping):
            redacted[name] = redact_state(value)
        elif str(name).rpartition(".")[2] == "facts":
            arguments = load_constructor_arguments({"facts": value})
            if arguments.get("identities"):
                arguments["labels"] = redact_labels(arguments["labels"])
                redacted[name] = torch.tensor(list(json.dumps(arguments).encode()), dtype=torch.uint8)
    return redacted


def redact_data_directory(directory: str) -> str:
    """Return `directory` with `redacted` for each path component that contains the name of one of its people."""
    root = Path(directory)
    subdirectories = [path for path in root.iterdir() if path.is_dir()] if root.is_dir() else []
    names = [words for path in subdirectories if not (words := _split_words(path.name)).replace(" ", "").isdigit()]
    components = ["redacted" if any(name in _split_words(part) for name in names) else part for part in root.parts[1:]]
    return str(Path(root.anchor, *components))


def _split_words(text: str) -> str:
    """Return the words of `text`, each between spaces, so that `in` matches whole words only."""
    return " " + " ".join(re.findall(r"[^\W_]+", fold_name(text))) + " "
