"""The options of a Ray Tune trainable, which declares none."""

from collections.abc import Mapping
from typing import Any, Self, override

from pydantic import ConfigDict

from sweepyard.trainables.api import Options

NESTING_SEPARATOR = "/"
"""Joins the keys of a nested option, as in Tune's own tables."""


class UntypedOptions(Options):
    """Options with arbitrary names and values."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    @override
    def validate_values(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        return cls.model_validate(dict(values))

    def to_nested_config(self) -> dict[str, Any]:
        """Return the `config` that the trainable receives, in which `a/b` is `config["a"]["b"]`."""
        config: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            *parent_keys, leaf_key = name.split(NESTING_SEPARATOR)
            node = config
            for key in parent_keys:
                node = node.setdefault(key, {})
            node[leaf_key] = value
        return config
