"""A plan: the settings of a sweep, with every default filled in and every path resolved."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from sweepyard.spaces.space import Params, Space
from sweepyard.trainables.storage.secret_store import save_secrets
from sweepyard.trainables.utils.secret_references import SecretValue, require_values

from .objective_key import RankingRule

MAX_TRIALS = 10_000
NO_SCHEDULER = "none"


class FinalistSource(NamedTuple):
    """The code and upstream stages that produced a finalist's search result."""

    code_version: str | None
    stage_keys: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class AuditSpec:
    """What an audit repeats. Its lists are in the order of the plan's `points`."""

    sweep_name: str
    sweep_id: str
    finalist_numbers: list[int | None]
    """The trial of the search that each point repeats; None for reference settings that the search did not run."""
    baseline_index: int | None
    """The index of the point that has the reference settings."""
    seeds: list[int]
    validation_epochs: list[int]
    """The rungs of the search, at which it validated its trials."""
    sources: list[FinalistSource] = field(default_factory=list)
    """Empty in record format 2."""

    def get_finalist_index(self, trial_number: int) -> int:
        """Trials run one seed at a time, so that an unfinished audit treats its finalists alike."""
        return trial_number % len(self.finalist_numbers)

    def get_seed(self, trial_number: int) -> int:
        return self.seeds[trial_number // len(self.finalist_numbers)]


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    method: str
    """An installed method's name, or `/path/to/file.py:Name`."""
    stage: str
    title: str
    """The method as it is displayed, such as `pni` or `defense-gan.gan`."""
    preset: str | None
    data: dict[str, Any]
    """The fields of a `DataRef`."""
    config: dict[str, Any]
    """Every option. For a searched one, this is its reference value."""
    space: dict[str, Any]
    protocol: list[str]
    """The options in `config` that define how trials are scored."""
    metrics: dict[str, str]
    objectives: dict[str, str]
    scheduler: str
    searcher: str
    trials: int
    epochs: int
    seed: int
    reduction: int
    grace: int
    validate_every: int
    reference: bool
    concurrency: int | None
    resources: dict[str, Any]
    use: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Upstream stages imported from elsewhere: for each, its `source` and the `key` computed from its weights."""
    constraints: list[str] = field(default_factory=list)
    hours: float | None = None
    device_hours: float | None = None
    keep: int | None = None
    points: list[Params] = field(default_factory=list)
    """Parameters to try before the searcher's own."""
    audit: AuditSpec | None = None

    @classmethod
    def create_without_method(cls, objectives: dict[str, str], **fields: Any) -> Self:
        """Return a plan for trials that something else runs, such as a user's `Tuner` or a simulation."""
        defaults: dict[str, Any] = {
            **dict.fromkeys(("name", "method", "stage", "title"), "bare"),
            "preset": None,
            "data": {"name": "none", "folder": None, "fingerprint": ""},
            "config": {},
            "space": {},
            "protocol": [],
            "metrics": objectives,
            "objectives": objectives,
            "scheduler": "promote",
            "searcher": "forest",
            "trials": 10**9,
            "seed": 0,
            "reduction": 3,
            "grace": 1,
            "validate_every": 1,
            "reference": False,
            "concurrency": None,
            "resources": {},
        }
        return cls(**defaults | fields)

    @cached_property
    def search_space(self) -> Space:
        return Space.from_declarations(self.space)

    @cached_property
    def ranking_rule(self) -> RankingRule:
        return RankingRule(self.objectives, self.constraints)

    @cached_property
    def rung_epochs(self) -> list[int]:
        """The epochs at which a trial can be stopped early: `grace`, `grace * reduction`, and so on."""
        epochs: list[int] = []
        epoch = self.grace
        while self.scheduler != NO_SCHEDULER and epoch < self.epochs:
            epochs.append(epoch)
            epoch *= self.reduction
        return epochs

    @property
    def scored_metrics(self) -> list[str]:
        """The objectives and the constrained metrics."""
        return self.ranking_rule.scored_metrics

    @property
    def option_names(self) -> list[str]:
        """All options. A method without reference settings has no searched option in `config`."""
        return list(self.config | self.space)

    @property
    def has_time_bound(self) -> bool:
        return bool(self.hours or self.device_hours)

    @property
    def is_open_ended(self) -> bool:
        """Whether only time bounds the number of trials."""
        return self.has_time_bound and self.trials == MAX_TRIALS

    @property
    def objective(self) -> str:
        """The first objective, which ranks the leaderboard."""
        return next(iter(self.objectives))

    @property
    def data_label(self) -> str:
        notes = []
        if self.data["fingerprint"] and self.data["folder"] is None:
            notes.append("bundled demo data")
        if self.data.get("note"):
            notes.append(self.data["note"])
        return f"{self.data['name']} ({'; '.join(notes)})" if notes else self.data["name"]

    def get_reference_params(self) -> Params:
        """Return the reference value of each searched option that is active at the reference settings."""
        return self.search_space.build_params(lambda name, _: self.config[name])

    def resolve_secrets(self) -> dict[str, SecretValue]:
        """Return the value of each variable that an option refers to. Raises `InputError` if one is not set."""
        return require_values(self.config) | require_values(self.space)

    def save_secrets(self) -> None:
        """Save the credentials that were given as literals, for this user's later commands."""
        save_secrets([self.config, self.space])
