"""The base class of typed settings. It accepts variants of a spelling, and rejects unknown names and invalid values."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from .domains import parse_number
from .errors import InputError, match_name


class ValidatedModel(BaseModel):
    """An immutable pydantic model for values that users type."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def validate_values(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`, or raise an `InputError` that names the first invalid field as `prefix` + its name."""
        known_names = [prefix + name for name in cls.model_fields]
        field_values = {
            match_name("option", prefix + name, known_names).removeprefix(prefix): value
            for name, value in values.items()
        }
        try:
            return cls(**field_values)
        except ValidationError as error:
            raise InputError(prefix + _format_first_error(error)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _coerce_field(cls, value: Any, info: ValidationInfo) -> Any:
        return _coerce_value(value, cls.model_fields[str(info.field_name)].annotation)


def match_literal(value: Any, allowed_values: tuple[str, ...]) -> str:
    """Return the member of `allowed_values` that `value` spells. YAML's null matches "none"."""
    return match_name("value", "none" if value is None else value, allowed_values)


def _format_first_error(error: ValidationError) -> str:
    details = error.errors()[0]
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if not details["loc"]:
        return reason
    if details["type"] not in ("value_error", "missing"):
        reason += f", got {details['input']!r}"
    return f"{'.'.join(map(str, details['loc']))}: {reason}"


def _coerce_value(value: Any, annotation: Any) -> Any:
    """Accept `SGD` for `sgd`, `8/255` for a number and one item for a list, but not `true` for 1."""
    type_arguments = get_args(annotation)
    if get_origin(annotation) is Literal and all(isinstance(argument, str) for argument in type_arguments):
        return match_literal(value, type_arguments)
    if get_origin(annotation) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return [_coerce_value(item, type_arguments[0]) for item in items]
    is_optional_number = type(None) in type_arguments and {int, float} & set(type_arguments)
    if annotation in (int, float) or is_optional_number:
        if isinstance(value, bool):
            raise ValueError(f"should be a number, got {str(value).lower()}")
        return parse_number(value)
    return value
