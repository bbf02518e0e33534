"""The settings of a sweep: the keys of a sweep file and of `key=value` overrides, and their schema."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sweepyard.search.schedulers import SCHEDULERS
from sweepyard.search.searchers import SEARCHERS
from sweepyard.search.state.plan import MAX_TRIALS
from sweepyard.spaces.errors import InputError, create_unknown_name_error, match_name, normalize_name
from sweepyard.spaces.space import REPLACE_SPACE_KEY
from sweepyard.spaces.validation import ValidatedModel, match_literal
from sweepyard.spaces.yaml_io import parse_yaml, read_mapping
from sweepyard.trainables.api import MAX_EPOCHS, SettingsLayer
from sweepyard.trainables.utils.registry import Registry

GROUP_KEYS = ("data", "config", "space", "objectives", "resources", "use")
"""The settings that are mappings. `group.key` sets one of their entries."""

_STRING_KEY_PATTERN = re.compile(
    r"name|method|preset|warm[_-]?start|constraints|data\.(name|root)|use\..*", re.IGNORECASE
)
_MIN_RESOURCE_FRACTION = 0.01
_REGISTRIES: dict[str, Registry[Any]] = {"scheduler": SCHEDULERS, "searcher": SEARCHERS}


class DataSettings(ValidatedModel):
    """The `data` group."""

    name: str | None = None
    root: str | None = None
    download: bool = False


class ResourceSettings(ValidatedModel):
    """The `resources` group, for one trial. `memory` is in GiB."""

    cpu: float | None = Field(None, gt=0)
    gpu: float | None = Field(None, ge=0)
    memory: float | None = Field(None, gt=0)
    autoscale: bool = False

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        for name, amount in (("cpu", self.cpu), ("gpu", self.gpu)):
            if amount and (amount < _MIN_RESOURCE_FRACTION or (amount > 1 and amount % 1)):
                raise ValueError(
                    f"{name}: should be a fraction from {_MIN_RESOURCE_FRACTION} to 1 or an integer, got {amount}"
                )
        return self


def _create_registry_field(registry: Registry[Any]) -> Any:
    """Return a field for the name of an entry of `registry`. No entry is imported."""
    *leading_names, last_name = registry.names
    description = f"{', '.join(leading_names)} or {last_name}"
    return Field(registry.names[0], description=description, json_schema_extra={"enum": [*registry.names]})


class Settings(ValidatedModel):
    """The settings that are not in a group."""

    name: str | None = Field(None, description="the name of its directory and its MLflow experiment")
    method: str | None = Field(None, description="a method, one of its stages, or file.py:Name")
    preset: str | None = Field(None, description="the scale: demo, quick or paper")
    scheduler: str = _create_registry_field(SCHEDULERS)
    searcher: str = _create_registry_field(SEARCHERS)
    trials: int = Field(16, ge=1, le=MAX_TRIALS, description="the number of trials")
    epochs: int = Field(1, ge=1, le=MAX_EPOCHS, description="the maximum number of epochs of a trial")
    seed: int = Field(0, ge=0, lt=2**32, description="the seed of the searcher and the trials")
    reduction: int = Field(3, ge=2, le=100, description="the reduction factor between rungs")
    grace: int | None = Field(None, ge=1, description="the grace period: the epoch of the first rung")
    validate_every: int = Field(1, ge=1, description="the number of epochs between validations")
    reference: bool = Field(True, description="whether trial 0 runs the reference settings")
    concurrency: int | None = Field(None, ge=1, description="the maximum number of concurrent trials")
    constraints: tuple[str, ...] = Field((), description="bounds on metrics, such as psnr>=32")
    hours: float | None = Field(None, gt=0, description="a bound on wall time")
    device_hours: float | None = Field(None, gt=0, description="a bound on the total time of all GPUs, or workers")
    keep: int = Field(10, ge=1, description="the number of best trials whose weights are retained")
    warm_start: str | None = Field(None, description="an earlier sweep whose best points are tried first")

    @field_validator(*_REGISTRIES, mode="before")
    @classmethod
    def _match_registry_name(cls, name: Any, info: ValidationInfo) -> str:
        return match_literal(name, _REGISTRIES[str(info.field_name)].names)

    @field_validator("name")
    @classmethod
    def _normalize_sweep_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        name = unicodedata.normalize("NFC", name)
        if not is_sweep_name(name) or name.lower().startswith("mlflow"):
            raise ValueError(
                "should be at most 60 letters, digits, spaces, '.', '-' and '_', starting with a letter or digit "
                f"and not with 'mlflow'; got {name!r}"
            )
        return name


SETTING_KEYS = (*Settings.model_fields, *GROUP_KEYS)


def is_sweep_name(name: str) -> bool:
    """Return whether `name` is valid. A combining mark counts as a letter, since many have no precomposed form."""
    tail = "".join("a" if unicodedata.category(character).startswith("M") else character for character in name[1:])
    return re.fullmatch(r"[^\W_]([\w. +-]{0,58}[\w+-])?", name[:1] + tail) is not None


def read_target(target: str | Path) -> SettingsLayer:
    """Return the settings for the first argument of `run`, which is a sweep file or a method.

    The paths in `method`, `data.root` and `use` are resolved against the sweep file's directory.
    """
    path = Path(target).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return {"method": str(target)}
    layer = group_settings(read_mapping(path))
    base_directory = path.resolve().parent
    if isinstance(method := layer.get("method"), str) and ":" in method:
        layer["method"] = str(base_directory / Path(method).expanduser())
    for key, value in layer.get("data", {}).items():
        if normalize_name(key) == "root" and isinstance(value, str):
            layer["data"][key] = str(base_directory / Path(value).expanduser())
    for stage_name, source in layer.get("use", {}).items():
        if isinstance(source, str) and (base_directory / source).is_file():
            layer["use"][stage_name] = str(base_directory / source)
    return layer


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` arguments. A value is YAML, unless its key takes a name or a path."""
    overrides = {}
    for argument in arguments:
        key, separator, text = (part.strip() for part in argument.partition("="))
        if not key or not separator or not text:
            raise InputError(f"expected key=value, such as trials=8 or config.lr=0.1; got {argument!r}")
        is_constraint_list = key.lower() == "constraints" and text.startswith("[")
        is_string = _STRING_KEY_PATTERN.fullmatch(key) and not is_constraint_list
        overrides[key] = text if is_string else parse_yaml(text, f"the value of {key}")
    return overrides


def group_settings(settings: Mapping[str, Any]) -> SettingsLayer:
    """Return `settings` with canonical keys, JSON values, and dotted keys such as `config.lr` nested in their group.

    Unknown keys are retained for `validate_settings` to report.
    """
    canonical_keys = {normalize_name(key): key for key in SETTING_KEYS}
    layer: SettingsLayer = {}
    for raw_key, raw_value in settings.items():
        head, dot, entry_name = raw_key.partition(".")
        key = canonical_keys.get(normalize_name(head))
        value = _convert_to_json_value(raw_value)
        if key not in GROUP_KEYS:
            key = raw_key if dot or key is None else key
            if key in layer:
                raise InputError(f"{key} is given twice")
            layer[key] = value
        elif dot:
            layer.setdefault(key, {})[entry_name] = value
        elif raw_value is not None:
            layer.setdefault(key, {}).update(_expand_group_shorthand(key, value))
            if key == "space":
                layer["space"][REPLACE_SPACE_KEY] = True
    return layer


def get_last_value(layers: Sequence[Mapping[str, Any]], key: str) -> Any:
    """Return the value of `key` in the last of `layers` that sets it to something other than None, or None."""
    return next((layer[key] for layer in reversed(layers) if layer.get(key) is not None), None)


def merge_group(layers: Iterable[Mapping[str, Any]], group: str, known_names: Iterable[str]) -> dict[str, Any]:
    """Merge the entries of `group`; later `layers` take precedence. A key not in `known_names` raises `InputError`."""
    qualified_names = [f"{group}.{name}" for name in known_names]
    return {
        match_name("setting", f"{group}.{key}", qualified_names).removeprefix(f"{group}."): value
        for layer in layers
        for key, value in layer.get(group, {}).items()
    }


def validate_group[T: ValidatedModel](layers: Iterable[Mapping[str, Any]], group: str, model: type[T]) -> T:
    """Merge the entries of `group` in `layers`, and validate them as `model`."""
    return model.validate_values(merge_group(layers, group, model.model_fields), f"{group}.")


def validate_settings(layers: Iterable[Mapping[str, Any]], option_names: Iterable[str]) -> Settings:
    """Merge and validate the ungrouped settings of `layers`. `option_names` are suggested for an unknown key."""
    values = {key: value for layer in layers for key, value in layer.items() if key not in GROUP_KEYS}
    for key in values:
        if key not in SETTING_KEYS:
            raise _create_unknown_setting_error(key, option_names)
    return Settings.validate_values(values)


def _create_unknown_setting_error(key: str, option_names: Iterable[str]) -> InputError:
    grouped_keys = [f"config.{name}" for name in option_names] + [f"data.{name}" for name in DataSettings.model_fields]
    for grouped_key in grouped_keys:
        if normalize_name(grouped_key.partition(".")[2]) == normalize_name(key):
            return InputError(f"unknown setting {key!r}; did you mean {grouped_key!r}?")
    return create_unknown_name_error("setting", key, [*SETTING_KEYS, *grouped_keys])


def _expand_group_shorthand(group: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if group == "data" and isinstance(value, str):
        return {"name": value}
    if group == "objectives" and isinstance(value, str | list):
        return dict.fromkeys(map(str, [value] if isinstance(value, str) else value))
    raise InputError(f"{group} must be a mapping, with lines of the form 'key: value'; got {value!r}")


def _convert_to_json_value(value: Any) -> Any:
    """Convert an argument of the Python API, such as a Tune domain or a NumPy array, to its form in a sweep file."""
    if type(value).__module__.startswith("ray.tune") or (isinstance(value, Mapping) and "grid_search" in value):
        from .tune_spaces import convert_tune_domain

        return convert_tune_domain(value)
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
