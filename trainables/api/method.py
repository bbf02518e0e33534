"""The declaration of a method: a pipeline of stages, each with typed options, metrics and a trainer."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Literal

from .applier import Applier
from .options import OptionRole, Options
from .trainer import Trainer

Direction = Literal["max", "min"]
SettingsLayer = dict[str, Any]
"""The settings from one source, such as a sweep file. `config`, `space` and the other groups are nested dicts."""

MAX_EPOCHS = 100_000

_METRIC_NAME_PATTERN = re.compile(r"[A-Za-z][\w.-]{0,199}", re.ASCII)


def sanitize_metric_name(text: str) -> str:
    """Return the name closest to `text` that MLflow accepts: `val/AP@50` becomes `val_AP_50`."""
    name = re.sub(r"[^A-Za-z0-9_.-]+|\.{2,}", "_", text)[:190]
    return name if _METRIC_NAME_PATTERN.fullmatch(name) else f"metric_{name}"


@dataclass(frozen=True)
class Metric:
    """The declaration of a metric that a trainer reports."""

    direction: Direction
    """Whether higher or lower values are better."""
    description: str
    """The text for help output and the JSON Schema."""


class TrialKind:
    """Adapts one kind of user code to the method API. The base class is the kind of a `Method` itself.

    A subclass overrides what differs, and passes itself as `Stage.kind` in `create_method`.
    """

    description: ClassVar[str] = "sweepyard Method"
    """A noun for error messages."""
    declares_options: ClassVar[bool] = True
    """Whether `Stage.options` lists all options. If not, they are whatever `config` and `space` name."""
    declares_metrics: ClassVar[bool] = True
    """Whether `Stage.metrics` lists all metrics. If not, any is accepted, and the user must set `objectives`."""
    has_reference_settings: ClassVar[bool] = True
    """Whether every option has a default. If not, a sweep has no reference trial and an audit has no baseline."""

    def create_method(self, module: ModuleType, name: str) -> Method | None:
        """Return the method for the attribute `name` of the user's `module`, or None if it is not of this kind."""
        value = vars(module).get(name)
        return value if isinstance(value, Method) else None

    def normalize_settings(self, layer: SettingsLayer) -> SettingsLayer:
        """Return the user's `layer` in the standard form of a sweep file, or raise `InputError`."""
        return layer

    def get_default_settings(self, stage: Stage, user_layers: Sequence[SettingsLayer]) -> SettingsLayer:
        """Return the settings for a sweep of `stage` that override presets, and that `user_layers` override.

        Raises:
            InputError: `user_layers` lack a setting that has no default.
        """
        return {}

    def create_trainer_class(self, target: Any) -> type[Trainer[Any]]:
        """Return the class that runs `target`, the object that `Stage.trainer` names."""
        return target


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One step of a method. It is either swept, or trained once for each set of options and cached.

    Raises:
        ValueError: MLflow does not accept the name of a metric, or an objective is not in `metrics`.
    """

    name: str
    """Unique in its method. It is the prefix of the stage's options when the stage is upstream."""
    summary: str = ""
    """One line for help output."""
    options: type[Options]
    """The class that declares its options."""
    trainer: Any
    """A `Trainer` class, or `module:Class` to import it only where the stage runs. It is stored as the latter."""
    metrics: Mapping[str, Metric]
    """The metrics that it reports. A trainer may also report a breakdown of one, as `<metric>.<detail>`."""
    objectives: tuple[str, ...] = ()
    """The default objectives. A stage without any can be neither swept nor imported with `use`."""
    prepares: bool = False
    """Whether a stage without objectives only prepares inputs. Otherwise its options are scoring protocol."""
    judges: Literal["search", "audit"] | None = None
    """What it evaluates when it is upstream. Its options are then fixed, and only audits receive an "audit" judge."""
    holds_data: bool = False
    """Whether its `model` part contains images of the data set. It is then omitted from exports."""
    seeded: bool = True
    """Whether its output depends on the seed. If not, sweeps with different seeds use the same cache entry."""
    needs: tuple[str, ...] = ()
    """The names of the stages whose outputs it receives in `Context.upstream`."""
    epochs: int = 1
    """Its default epoch budget. `<stage>.epochs` overrides it when the stage is upstream."""
    kind: TrialKind = field(default_factory=TrialKind, repr=False, compare=False)
    """The kind of code that `trainer` names."""
    version: int = 1
    """Part of the cache key. Increment it when code outside the method's directory changes the stage's output."""
    applier: str | None = None
    """`module:Class` of the `Applier` that runs an export of this stage."""
    redact_state: str | None = None
    """`module:function` that takes a checkpoint's parts and returns them without personal data, for an export."""
    resolve_name: Callable[[str], Any] = field(default=pkgutil.resolve_name, repr=False, compare=False)
    """Imports `module:attribute`. For a method in a user's file, it is set to that file's importer."""

    def __post_init__(self) -> None:
        if isinstance(self.trainer, type):
            object.__setattr__(self, "trainer", f"{self.trainer.__module__}:{self.trainer.__qualname__}")
        for name in self.metrics:
            if not _METRIC_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"metric {name!r}: MLflow accepts only letters, digits, '_', '-' and '.' in a name")
        if undeclared_objectives := set(self.objectives) - set(self.metrics):
            raise ValueError(f"stage {self.name}: the objectives {sorted(undeclared_objectives)} are not in metrics")

    def list_options_with_role(self, role: OptionRole, *, upstream: bool) -> list[str]:
        """Return the options that define how trials are scored or audited, and therefore cannot be searched.

        Args:
            role: Which of the two sets to return.
            upstream: Whether the stage is upstream of the swept one. All options of an evaluator then have its role.
        """
        is_evaluator = self.judges or not (self.objectives or self.prepares)
        if not (upstream and is_evaluator):
            return self.options.list_names_with_role(role)
        stage_role = "audit" if self.judges == "audit" else "protocol"
        return [*self.options.model_fields, "epochs"] if role == stage_role else []

    def declares_metric(self, metric: str) -> bool:
        """Return whether the stage's trainer may report `metric`."""
        if not _METRIC_NAME_PATTERN.fullmatch(metric):
            return False
        return not self.kind.declares_metrics or metric in self.metrics or metric.partition(".")[0] in self.metrics

    def load_applier_class(self) -> type[Applier] | None:
        """Import and return the class that `applier` names, or None if the stage has none."""
        return self.resolve_name(self.applier) if self.applier else None

    def load_trainer_class(self) -> type[Trainer[Any]]:
        """Import the object that `trainer` names, and return the `Trainer` class that runs it."""
        return self.kind.create_trainer_class(self.resolve_name(self.trainer))


@dataclass(frozen=True, kw_only=True)
class Method:
    """A pipeline of stages, with the data sets and presets for it."""

    name: str
    """The name in commands and reports."""
    summary: str
    """One line for help output."""
    stages: tuple[Stage, ...]
    """In topological order. The last one is swept by default."""
    datasets: tuple[str, ...] = ()
    """The values of `data.name` that it accepts; empty if it loads its own data."""
    open_data: str | None = None
    """`module:function` that returns a `DataRef` for `data.name` and `data.root`, if `datasets` are not built in."""
    redact_data_directory: str | None = None
    """`module:function` that returns the path of a data directory without personal data, for an export."""
    presets: Path | None = None
    """The YAML file with the declared spaces and presets."""
    resolve_name: Callable[[str], Any] = field(default=pkgutil.resolve_name, repr=False, compare=False)
    """See `Stage.resolve_name`."""

    def get_stage(self, name: str) -> Stage:
        """Return the stage called `name`, which must exist."""
        return next(stage for stage in self.stages if stage.name == name)

    def list_pipeline_stages(self, name: str) -> list[Stage]:
        """Return the stage `name` and all stages that it can depend on, in topological order."""
        required_names = {name}
        for stage in reversed(self.stages):
            if stage.name in required_names:
                required_names.update(stage.needs)
        return [stage for stage in self.stages if stage.name in required_names]
