"""A method's space file: the declared space of each stage, and presets that size a sweep.

A section holds any of these keys. The file is a section, and so is each entry of its `presets`.

    config: ...             # reference values of any stage's options, as <stage>.<option> if there are several
    sweep: {<stage>: ...}   # sweep settings, such as space and trials, for when that stage is the swept one
    data:
      <data set>: ...       # the two keys above again, for that data set
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .yaml_io import read_mapping


def get_builtin_presets_path(method_name: str) -> Path:
    """Return the space file of the built-in method `method_name`."""
    return Path(__file__).with_name(f"{method_name}.yaml")


@dataclass(frozen=True)
class Presets:
    """The parsed `document` of a space file."""

    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path | None) -> "Presets":
        """Read the space file at `path`. None gives a document without spaces or presets."""
        return cls(read_mapping(path) if path else {})

    def get_summaries(self) -> dict[str, str]:
        """Return the one-line summary of each preset, by name."""
        return {name: preset.get("summary", "") for name, preset in self.document.get("presets", {}).items()}

    def get_declared_space(self, stage: str) -> dict[str, Any]:
        """Return the space declarations of `stage` before any preset is applied."""
        return self.document.get("sweep", {}).get(stage, {}).get("space", {})

    def get_layers(self, preset: str | None, stage: str, dataset: str) -> list[dict[str, Any]]:
        """Return the settings for a sweep of `stage` on `dataset` under `preset`, in increasing order of precedence."""
        parent_sections = [self.document]
        if preset:
            parent_sections.append(self.document["presets"][preset])
        layers = []
        for parent_section in parent_sections:
            for section in (parent_section, parent_section.get("data", {}).get(dataset, {})):
                layers.append({"config": section.get("config", {})})
                layers.append(section.get("sweep", {}).get(stage, {}))
        return layers
