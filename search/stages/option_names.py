"""The flat names of a sweep's options: `lr` for the swept stage, and `gan.width` for the upstream stage `gan`."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from sweepyard.spaces.domains import DOMAIN_KINDS, parse_number
from sweepyard.spaces.errors import InputError, match_name, normalize_name
from sweepyard.spaces.space import CONDITION_KEY, REPLACE_SPACE_KEY
from sweepyard.trainables.api import MAX_EPOCHS, Method, OptionRole, Options, SettingsLayer, Stage
from sweepyard.trainables.training.pretrained import is_weights_file
from sweepyard.trainables.utils.redaction import redact_known_secrets
from sweepyard.trainables.utils.secret_references import (
    create_reference,
    list_references,
    protect_credentials,
    resolve_references,
)


class Pipeline:
    """A swept stage and its upstream stages, with their options under flat names.

    The `group` argument of its methods is the setting, `config` or `space`, that error messages name.

    Args:
        method: The method.
        swept_stage_name: The stage to sweep.
        undeclared_names: The options of the stage, if its kind declares none.
    """

    def __init__(self, method: Method, swept_stage_name: str, undeclared_names: Iterable[str] = ()) -> None:
        self.method = method
        self.swept_stage = method.get_stage(swept_stage_name)
        self.stages = method.list_pipeline_stages(swept_stage_name)
        self.upstream_stages = [stage for stage in self.stages if stage is not self.swept_stage]
        self._undeclared_names = list(dict.fromkeys(undeclared_names))
        self.names: list[str] = []
        """The flat names of all options, including the `epochs` of each upstream stage."""
        for stage in self.stages:
            self.names += [self.get_prefix(stage) + name for name in self._list_stage_options(stage)]
            if stage is not self.swept_stage:
                self.names.append(f"{stage.name}.epochs")

    def get_prefix(self, stage: Stage) -> str:
        """Return the prefix of the flat names of the options of `stage`."""
        return "" if stage is self.swept_stage else f"{stage.name}."

    def get_option_stage(self, name: str) -> Stage:
        """Return the stage of the option with the flat `name`."""
        return self.method.get_stage(name.partition(".")[0]) if "." in name else self.swept_stage

    def list_options_with_role(self, role: OptionRole) -> list[str]:
        """Return the flat names of the options that define how trials are scored, or how they are audited."""
        return [
            self.get_prefix(stage) + name
            for stage in self.stages
            for name in stage.list_options_with_role(role, upstream=stage is not self.swept_stage)
        ]

    def list_unsearchable_options(self) -> list[str]:
        """Return the flat names of the options that have either role."""
        return self.list_options_with_role("protocol") + self.list_options_with_role("audit")

    def resolve_relative_paths(self, layer: SettingsLayer, base_directory: Path) -> SettingsLayer:
        """Return `layer` with flat option names, and with the paths in file options relative to `base_directory`."""
        file_option_names = {
            self.get_prefix(stage) + name for stage in self.stages for name in stage.options.list_file_option_names()
        }
        resolved_layer = dict(layer)
        for group in ("config", "space"):
            if group not in layer:
                continue
            entries = dict(layer[group])
            resolved_entries = {}
            if REPLACE_SPACE_KEY in entries:
                resolved_entries[REPLACE_SPACE_KEY] = entries.pop(REPLACE_SPACE_KEY)
            for name, value in self.normalize_entries(group, entries).items():
                resolved_entries[name] = _resolve_paths(value, base_directory) if name in file_option_names else value
            resolved_layer[group] = resolved_entries
        return resolved_layer

    def normalize_entries(
        self, group: str, values: Mapping[str, Any], *, skip_other_stages: bool = False
    ) -> dict[str, Any]:
        """Return the entries of a `config` or `space` under canonical flat names.

        Args:
            group: Which of the two `values` is. In a `space`, a key such as `lr.choice` sets part of a declaration.
            values: The entries as they were written.
            skip_other_stages: Omit prefixed names that this pipeline lacks, as presets have, instead of raising.

        Raises:
            InputError: A name is unknown or repeated.
        """
        entries: dict[str, Any] = {}
        qualified_names = [f"{group}.{name}" for name in self.names]
        for raw_name, value in self.flatten_entries(values):
            name = raw_name.removeprefix(f"{self.swept_stage.name}.")
            if skip_other_stages and name not in self.names and "." in raw_name:
                continue
            parent_name, _, last_key = name.rpartition(".")
            is_partial = group == "space" and parent_name and normalize_name(last_key) in (*DOMAIN_KINDS, CONDITION_KEY)
            if is_partial:
                name = parent_name
            name = match_name("option", f"{group}.{name}", qualified_names).removeprefix(f"{group}.")
            if is_partial:
                entries[name] = {**entries.get(name, {}), last_key: value}
            elif name in entries:
                raise InputError(f"{group}.{name} is given twice")
            else:
                entries[name] = value
        return entries

    def flatten_entries(self, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Yield the items of `values`, with `gan: {width: 8}` as `gan.width: 8` if `gan` is a stage."""
        stage_names = {normalize_name(stage.name): stage.name for stage in self.method.stages}
        for key, value in values.items():
            stage_name = stage_names.get(normalize_name(key))
            if stage_name is not None and key not in self.names and isinstance(value, Mapping):
                yield from ((f"{stage_name}.{name}", item) for name, item in value.items())
            else:
                yield key, value

    def validate_options(self, stage: Stage, values: Mapping[str, Any], group: str = "config") -> Options:
        """Return the options of `stage` in the flat `values`, with secrets resolved. Raises `InputError`."""
        prefix = self.get_prefix(stage)
        names = [name for name in self._list_stage_options(stage) if stage is self.swept_stage or name != "epochs"]
        stage_values = {name: values[prefix + name] for name in names if prefix + name in values}
        try:
            return stage.options.validate_values(resolve_references(stage_values), f"{group}.{prefix}")
        except InputError as error:
            protect_credentials(stage_values)  # Registers them for redaction.
            raise InputError(redact_known_secrets(str(error))) from None

    def dump_options(self, stage: Stage, values: Mapping[str, Any], group: str = "config") -> dict[str, Any]:
        """Return the validated options of `stage` as JSON values, with references instead of secrets."""
        options = self.validate_options(stage, values, group)
        json_values = options.model_dump(mode="json")
        for name in json_values:
            raw_value = values.get(self.get_prefix(stage) + name)
            if list_references(raw_value):
                json_values[name] = raw_value
            elif isinstance(secret := vars(options).get(name), SecretStr):
                json_values[name] = create_reference(secret.get_secret_value())
        return protect_credentials(json_values)

    def get_stage_epochs(self, stage: Stage, values: Mapping[str, Any], group: str = "config") -> int:
        """Return the epoch budget of the upstream `stage` in the flat `values`, or its default."""
        epochs = parse_number(values.get(f"{stage.name}.epochs", stage.epochs))
        if isinstance(epochs, bool) or epochs not in range(1, MAX_EPOCHS + 1):
            raise InputError(
                f"{group}.{stage.name}.epochs: should be an integer from 1 to {MAX_EPOCHS:,}, got {epochs!r}"
            )
        return int(epochs)

    def add_stored_defaults(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return a stored sweep's `config` with values for the options that were added after it was created."""
        defaults = {
            self.get_prefix(stage) + name: value
            for stage in self.stages
            for name, value in stage.options.stored_defaults.items()
        }
        return defaults | dict(config)

    def complete_config(self, values: Mapping[str, Any], group: str = "config") -> dict[str, Any]:
        """Return the validated value of every option by flat name, with defaults for those not in `values`."""
        config: dict[str, Any] = {}
        for stage in self.stages:
            options = self.dump_options(stage, values, group)
            if stage is not self.swept_stage:
                options["epochs"] = self.get_stage_epochs(stage, values, group)
            config |= {self.get_prefix(stage) + name: value for name, value in options.items()}
        return config

    def _list_stage_options(self, stage: Stage) -> list[str]:
        return stage.options.list_names() if stage.kind.declares_options else self._undeclared_names


def _resolve_paths(value: Any, base_directory: Path) -> Any:
    """Resolve the paths in the value or declaration of a file option. Other strings, such as hub names, remain."""
    if isinstance(value, Mapping):
        return {
            key: item if normalize_name(key) == CONDITION_KEY else _resolve_paths(item, base_directory)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_resolve_paths(item, base_directory) for item in value]
    if not isinstance(value, str) or list_references(value):
        return value
    is_path = is_weights_file(value) or (base_directory / value).exists()
    return str(base_directory / Path(value).expanduser()) if is_path else value
