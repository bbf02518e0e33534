"""A table of named implementations that are imported on first use."""

import pkgutil
from collections.abc import Mapping

from sweepyard.spaces.errors import match_name


class Registry[T]:
    """Maps names to implementations.

    Args:
        description: What an entry is, for error messages.
        object_paths: The `module:attribute` of each implementation, by name. The first one is the default.
    """

    def __init__(self, description: str, object_paths: Mapping[str, str]) -> None:
        self._description = description
        self._object_paths = dict(object_paths)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._object_paths)

    def load_entry(self, name: str) -> T:
        """Import and return the implementation called `name`. Raises `InputError` if there is none."""
        return pkgutil.resolve_name(self._object_paths[match_name(self._description, name, self._object_paths)])
