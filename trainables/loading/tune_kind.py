"""Ray Tune trainables as a kind of trial. Ray is imported only when one is trained."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, override

from sweepyard.spaces.domains import DOMAIN_KINDS
from sweepyard.spaces.errors import InputError, normalize_name
from sweepyard.spaces.space import REPLACE_SPACE_KEY
from sweepyard.trainables.api import MAX_EPOCHS, Method, SettingsLayer, Stage, Trainer, TrialKind

from .tune_options import NESTING_SEPARATOR, UntypedOptions


class TuneTrainableKind(TrialKind):
    """A subclass of `tune.Trainable`, or a function that takes a config."""

    description = "Ray Tune trainable"
    declares_options = False
    declares_metrics = False
    has_reference_settings = False

    @override
    def create_method(self, module: ModuleType, name: str) -> Method | None:
        value = vars(module).get(name)
        if inspect.isclass(value) and any(base.__module__.startswith("ray.tune") for base in value.__mro__[1:]):
            epochs = 0  # A class can step forever, so the user must set a budget.
        elif inspect.isfunction(value) and _accepts_config(value):
            epochs = MAX_EPOCHS
        else:
            return None
        stage = Stage(
            name="trainable",
            summary="runs it unchanged; each step or report is an epoch",
            options=UntypedOptions,
            trainer=f"{module.__name__}:{name}",
            metrics={},
            kind=self,
            epochs=epochs,
        )
        return Method(name=name, summary=f"a {self.description}", stages=(stage,))

    @override
    def normalize_settings(self, layer: SettingsLayer) -> SettingsLayer:
        """Read `space` as Tune reads `param_space`: it may be nested, and may contain fixed values."""
        config = dict(layer.get("config", {}))
        space: dict[str, Any] = {}
        for name, value in _flatten_param_space(layer.get("space", {})):
            if name == REPLACE_SPACE_KEY or "." in name or value is None or _is_domain_declaration(value):
                space[name] = value
            else:
                config[name] = value
        for name in config:
            if "." in name:
                raise InputError(f"config.{name}: join the keys of a nested option with '{NESTING_SEPARATOR}', not '.'")
        return layer | {"config": config, "space": space}

    @override
    def get_default_settings(self, stage: Stage, user_layers: Sequence[SettingsLayer]) -> SettingsLayer:
        """Use a scheduler that never pauses, since a trainable without checkpoints would have to start again."""
        if not stage.epochs and not any("epochs" in layer for layer in user_layers):
            raise InputError("a Trainable class needs epochs, the maximum number of steps of a trial")
        return {"scheduler": "asha"}

    @override
    def create_trainer_class(self, target: Any) -> type[Trainer[Any]]:
        from .tune_trainer import wrap_tune_trainable

        return wrap_tune_trainable(target)


def _accepts_config(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind({})
    except TypeError:
        return False
    return True


def _is_domain_declaration(value: Any) -> bool:
    return isinstance(value, Mapping) and any(normalize_name(key) in DOMAIN_KINDS for key in value)


def _flatten_param_space(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield names and values. A nested mapping is flattened only if it contains a domain."""
    for key, value in values.items():
        if isinstance(value, Mapping) and any(_is_domain_declaration(leaf) for _, leaf in _flatten_param_space(value)):
            yield from _flatten_param_space(value, f"{prefix}{key}{NESTING_SEPARATOR}")
        else:
            yield prefix + key, value
