"""Choosing the code version and the upstream stages that a trial runs on next."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from sweepyard.search.stages.code_files import name_versions
from sweepyard.search.stages.code_versions import CodeVersions
from sweepyard.search.stages.provenance import resolve_recorded_dependencies
from sweepyard.search.stages.resolver import StageDependency, StageResolver, sort_topologically
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.sweep_state import SweepState

from .workflows import Workflow

logger = logging.getLogger("sweepyard")


class TrialSource(NamedTuple):
    code_version: str
    resolver: StageResolver
    dependencies: tuple[StageDependency, ...]


class TrialSources:
    """A trial that has results keeps its code and its stages. New trials and failed ones take the current code."""

    def __init__(self, sweep: SweepState, workflow: Workflow) -> None:
        self._sweep = sweep
        self._workflow = workflow
        self.versions = CodeVersions(sweep)
        self.current_version = self.versions.store_current_version()
        (self._first_version,) = name_versions(sweep, [None])
        self._sources: dict[int, TrialSource] = {}
        self._warn_if_edited()

    def get_source(self, trial: Trial) -> TrialSource:
        if trial.number not in self._sources:
            self._sources[trial.number] = self._resolve_source(trial)
        return self._sources[trial.number]

    def clear_cache(self) -> None:
        """Resolve each trial again, since a cache entry has changed."""
        self._sources.clear()

    def find_changed_stage(self, trial: Trial) -> str | None:
        """Return a stage whose present output is not the one that the weights of `trial` were trained on."""
        if not trial.epoch:
            return None
        source = self.get_source(trial)
        epoch = trial.best_results[self._sweep.plan.objective].epoch if trial.best_results else trial.epoch
        recorded_runs = trial.get_provenance(epoch).stage_runs
        for dependency in sort_topologically(source.resolver.exclude_audit_judges(source.dependencies)):
            recorded_run = recorded_runs.get(dependency.stage)
            if recorded_run is not None:
                present_run = self._sweep.stages[dependency.key]
                if not recorded_run.has_output(present_run.digest, present_run.results[-1].metrics):
                    return dependency.stage
        return None

    def _resolve_source(self, trial: Trial) -> TrialSource:
        version, recorded_keys = self._select_code_version(trial)
        stage_version = version
        if trial.epoch:
            stage_version = trial.get_provenance(1).code_version
            recorded_keys = trial.get_provenance(trial.epoch).stages
        stage_resolver = self.versions.load_resolver(stage_version)
        dependencies = resolve_recorded_dependencies(stage_resolver, trial.params, recorded_keys)
        resolver = self.versions.load_resolver(version)
        if not resolver.code:  # An installed method runs as it is installed now.
            version = self.current_version
        return TrialSource(version or self._first_version, resolver, dependencies)

    def _select_code_version(self, trial: Trial) -> tuple[str | None, Mapping[str, str]]:
        """Return the version that `trial` runs, and the stage keys that it must use if it has no result yet."""
        if trial.is_retry:
            return self.current_version, {}
        if trial.epoch or trial.rewind_count:
            return trial.provenance[-1].code_version if trial.provenance else None, {}
        return self._workflow.get_pinned_source(trial) or (self.current_version, {})

    def _warn_if_edited(self) -> None:
        plan = self._sweep.plan
        trained_trials = (trial for trial in self._sweep.trials if trial.epoch)
        versions = {trial.get_provenance(trial.epoch).code_version or self._first_version for trial in trained_trials}
        if ":" in plan.method and versions - {self.current_version}:
            logger.warning(
                "The code of %s has changed. New and failed trials run the present code (version %s); "
                "the other trials keep their code and upstream stages.",
                plan.method.rpartition(":")[0],
                self.current_version[:8],
            )
