"""The typed options of a stage."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from sweepyard.spaces.validation import ValidatedModel
from sweepyard.trainables.utils.secret_references import resolve_references

if TYPE_CHECKING:
    from sweepyard.trainables.data.datasets import DataRef

Precision = Literal["auto", "float32", "bfloat16"]
OptionRole = Literal["protocol", "audit"]
"""Why an option cannot be searched: it defines how trials are scored, or how they are audited."""


def _resolve_path(path: str) -> str:
    return str(Path(path).expanduser().resolve())


FILE_OPTION_MARKER = "names a file"
"""The `Annotated` metadata that marks an option whose value can be a path."""
File = Annotated[str, AfterValidator(_resolve_path), FILE_OPTION_MARKER]
"""The type of an option that is the path of a file or directory.

In a sweep file it is relative to that file's directory. The cache key depends on its content, which for a directory is
the names and contents of all files below it.
"""


class Options(ValidatedModel):
    """The options of a stage, as pydantic fields. Their defaults are the method's reference settings."""

    stored_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values for options that a stored sweep or export lacks because they were added later.

    Only an option whose default differs from the earlier behavior needs an entry.
    """

    @classmethod
    def check_stored(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values` read from a sweep, checkpoint or export, applying `stored_defaults`.

        References to environment variables are resolved.

        Raises:
            InputError: A name or value is invalid, or a referenced variable is not set.
        """
        return cls.validate_values(resolve_references({**cls.stored_defaults, **values}))

    def warmup(self) -> int:
        """Return the number of initial epochs whose scores are uninformative. No trial is stopped during them."""
        return 0

    def unused_stages(self) -> tuple[str, ...]:
        """Return the names in `Stage.needs` that these options do not use. Those stages are not trained for them."""
        return ()

    def preflight(self) -> None:
        """Fetch or check external inputs, such as pretrained weights, before a sweep starts.

        Raises:
            InputError: An input is unavailable.
        """

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        """Check, before a sweep starts, that these options are compatible with the data and the other stages.

        Args:
            data: The sweep's data set.
            stages: The `Options` of each stage of the pipeline, by stage name.

        Raises:
            InputError: They are incompatible.
        """

    @classmethod
    def list_names(cls) -> list[str]:
        """Return the names of all options."""
        return list(cls.model_fields)

    @classmethod
    def list_file_option_names(cls) -> list[str]:
        """Return the names of the options whose values can be paths."""
        return [
            name for name, info in cls.model_fields.items() if FILE_OPTION_MARKER in f"{info.annotation}{info.metadata}"
        ]

    @classmethod
    def list_names_with_role(cls, role: OptionRole) -> list[str]:
        """Return the names of the options declared with `protocol` or, for the role "audit", with `audited`."""
        return [name for name, info in cls.model_fields.items() if info.json_schema_extra == {"role": role}]


def protocol(default: Any, description: str, **limits: Any) -> Any:
    """Declare an option of the scoring protocol. It can be set for a sweep, but never searched.

    Args:
        default: The reference value.
        description: The text for help output and the JSON Schema.
        **limits: Constraints of `pydantic.Field`, such as `ge=1`.

    Returns:
        A pydantic field, to be assigned in the body of an `Options` class.
    """
    return Field(default, description=description, json_schema_extra={"role": "protocol"}, **limits)


def audited(default: Any, description: str, **limits: Any) -> Any:
    """Declare an option that only `Trainer.audit` reads. It is never searched, and each audit can override it.

    The arguments and the return value are those of `protocol`.
    """
    return Field(default, description=description, json_schema_extra={"role": "audit"}, **limits)
