"""Syncing a sweep's state to MLflow. Only what is missing is sent, and sending anything twice changes nothing."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import RunTag, ViewType

from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Run, StageRun, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables import storage
from sweepyard.trainables.execution.job import JobId
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.layout import get_image_directory

from . import mlflow_entities as entities
from .mlflow_relocation import SWEEP_TAG, USER_LOCATION_TAG
from .mlflow_store import get_artifact_root, get_tracking_uri, relocate_store

STAGES_EXPERIMENT = "sweepyard stages: upstream of sweeps"

_TRIAL_TAG = "sweepyard.trial"
_SYNCED_EPOCH_TAG = "sweepyard.epochs_run"
_IMAGE_EPOCH_TAG = "sweepyard.pictures_epoch"
_REWIND_COUNT_TAG = "sweepyard.rewinds"
_ERROR_TAG = "sweepyard.error"
_DESCRIPTION_TAG = "mlflow.note.content"
_REPORT_LINK_TEXT = "[The sweep's report]"
_MAX_BATCH_METRICS = 800
_MAX_BATCH_PARAMS = 100


@dataclass
class _RemoteRun:
    """What MLflow is known to hold of a run."""

    run_id: str
    status: str
    tags: dict[str, str]
    is_deleted: bool

    @classmethod
    def from_entity(cls, run: Any) -> Self:
        return cls(run.info.run_id, run.info.status, dict(run.data.tags), run.info.lifecycle_stage != "active")


class MlflowSynchronizer:
    """Syncs one sweep below `storage_root`: the sweep is an experiment, and each trial a run."""

    def __init__(self, storage_root: StoragePath) -> None:
        self.client = MlflowClient(get_tracking_uri(storage_root))
        self.notice = ""
        """A message for the user, if the experiment could not have the sweep's name."""
        self._storage_root = storage_root
        self._experiment_id: str | None = None
        self._trial_runs: dict[int, _RemoteRun] = {}
        self._stage_run_ids: dict[str, tuple[str, str]] = {}
        self._synced_states: dict[JobId, tuple[object, ...]] = {}

    def update(self, sweep: SweepState) -> None:
        """Send whatever has changed in `sweep` since the last call."""
        if self._experiment_id is None:
            self._experiment_id = self._open_experiment(sweep.name, sweep.sweep_id)
            relocate_store(self._storage_root, self._experiment_id)
            runs = [run for run in self._search_runs(self._experiment_id) if _TRIAL_TAG in run.data.tags]
            self._trial_runs = {int(run.data.tags[_TRIAL_TAG]): _RemoteRun.from_entity(run) for run in runs}
        for stage in sweep.stages.values():
            if stage.status not in (Status.PENDING, Status.WAITING) and self._record_change(stage.key, stage):
                self._sync_stage(sweep, stage)
        changed_trials = [
            trial
            for trial in sweep.trials
            if self._record_change(trial.number, trial, trial.weights_deleted, _get_trial_status(sweep, trial))
        ]
        for trial in changed_trials:
            self._sync_trial(sweep, trial, self._experiment_id)
        # Images come last, since a server's artifact store can be unreachable while its runs are not.
        for trial in changed_trials:
            self._sync_images(sweep, trial)

    def attach_report(self, trial: Trial, file_name: str, content: str) -> None:
        """Add a report to the artifacts of `trial`, and link to it unless the user has described the experiment."""
        remote_run = self._trial_runs[trial.number]
        if self._experiment_id is None or remote_run.is_deleted:
            return
        self.client.log_text(remote_run.run_id, content, file_name)
        description = self.client.get_experiment(self._experiment_id).tags.get(_DESCRIPTION_TAG, _REPORT_LINK_TEXT)
        if description.startswith(_REPORT_LINK_TEXT):
            link = (
                f"{_REPORT_LINK_TEXT}({_format_run_path(self._experiment_id, remote_run.run_id)}/artifacts/{file_name})"
            )
            self.client.set_experiment_tag(self._experiment_id, _DESCRIPTION_TAG, link)

    def get_run_links(self) -> dict[int, str]:
        """Return the URL of each trial's run, relative to the server."""
        return {number: _format_run_path(self._experiment_id, run.run_id) for number, run in self._trial_runs.items()}

    def _record_change(self, job_id: JobId, run: Run, *other_state: object) -> bool:
        """Return whether the state of `run` differs from that at the last call."""
        state = (run.status, run.updated_time, run.epoch, *other_state)
        has_changed = self._synced_states.get(job_id) != state
        self._synced_states[job_id] = state
        return has_changed

    def _open_experiment(self, name: str, owner_id: str) -> str:
        """Return the experiment `name`, or `name (2)` and so on if that is deleted or belongs to another sweep."""
        for count in itertools.count(1):
            candidate_name = name if count == 1 else f"{name} ({count})"
            experiment = self.client.get_experiment_by_name(candidate_name)
            if experiment is None:
                break
            if experiment.lifecycle_stage == "active" and experiment.tags.get(SWEEP_TAG, owner_id) == owner_id:
                break
        if count > 1 and name != STAGES_EXPERIMENT:
            self.notice = f"In MLflow this sweep is {candidate_name!r}: {name!r} is deleted, or is another sweep's."
        if experiment is None:
            tags = {SWEEP_TAG: owner_id, "mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(candidate_name, get_artifact_root(self._storage_root), tags)
        if SWEEP_TAG not in experiment.tags:
            self.client.set_experiment_tag(experiment.experiment_id, USER_LOCATION_TAG, "true")
            self.client.set_experiment_tag(experiment.experiment_id, SWEEP_TAG, owner_id)
        return experiment.experiment_id

    def _search_runs(self, experiment_id: str, condition: str = "") -> Iterator[Any]:
        page = self.client.search_runs([experiment_id], condition, ViewType.ALL)
        yield from page
        while page.token:
            page = self.client.search_runs([experiment_id], condition, ViewType.ALL, page_token=page.token)
            yield from page

    def _sync_stage(self, sweep: SweepState, stage: StageRun) -> None:
        """Sweeps share a stage's run, so it is looked up each time."""
        experiment_id = self._open_experiment(STAGES_EXPERIMENT, "all")
        if not self._stage_run_ids:
            relocate_store(self._storage_root, experiment_id)
        run = next(self._search_runs(experiment_id, f"tags.`sweepyard.key` = '{stage.key}'"), None)
        if run is None:
            tags = entities.create_provenance_tags(sweep, stage) | {
                "sweepyard.key": stage.key,
                "sweepyard.seed": str(sweep.plan.seed),
                "sweepyard.method": f"{sweep.plan.title.partition('.')[0]}.{stage.stage}",
            }
            start_time = stage.results[0].time - stage.results[0].seconds if stage.results else stage.created_time
            run_name = f"{stage.stage}-{stage.key[:8]}"
            run = self.client.create_run(experiment_id, entities.to_milliseconds(start_time), tags, run_name)
        remote_run = _RemoteRun.from_entity(run)
        self._stage_run_ids[stage.key] = experiment_id, remote_run.run_id
        if remote_run.status != "FINISHED" and not remote_run.is_deleted:
            self._send_data(remote_run, stage, stage.options | {"epochs": stage.epochs}, {}, None)
            self._send_status(remote_run, stage, entities.MLFLOW_STATUSES[stage.status])

    def _sync_trial(self, sweep: SweepState, trial: Trial, experiment_id: str) -> None:
        remote_run = self._open_trial_run(sweep, trial, experiment_id)
        if remote_run.is_deleted:
            return
        tags = entities.create_result_tags(sweep, trial)
        links = []
        for stage, key in trial.stages.items():
            if key in self._stage_run_ids:
                tags[f"sweepyard.stage.{stage}"] = self._stage_run_ids[key][1]
                links.append(f"[{stage}]({_format_run_path(*self._stage_run_ids[key])})")
            elif stage in sweep.plan.use:
                tags[f"sweepyard.stage.{stage}"] = sweep.plan.use[stage]["source"]
        if links and _DESCRIPTION_TAG not in remote_run.tags:  # The user can edit it, so it is written only once.
            tags[_DESCRIPTION_TAG] = "Upstream stages: " + ", ".join(links)
        self._send_data(remote_run, trial, sweep.get_trial_config(trial), tags, sweep.plan)
        self._send_status(remote_run, trial, _get_trial_status(sweep, trial))

    def _open_trial_run(self, sweep: SweepState, trial: Trial, experiment_id: str) -> _RemoteRun:
        remote_run = self._trial_runs.get(trial.number)
        if remote_run is None or _is_outdated(remote_run, trial):
            # Another process, such as `sweepyard sync`, may have created the run in the meantime.
            run = next(self._search_runs(experiment_id, f"tags.`{_TRIAL_TAG}` = '{trial.number}'"), None)
            remote_run = _RemoteRun.from_entity(run) if run else None
        if remote_run and _is_outdated(remote_run, trial):
            # MLflow cannot delete the metrics that a rewind has discarded, so the run is replaced.
            self.client.delete_tag(remote_run.run_id, _TRIAL_TAG)
            self.client.delete_run(remote_run.run_id)
            remote_run = None
        if remote_run is None:
            tags = entities.create_provenance_tags(sweep, trial)
            tags |= {_TRIAL_TAG: str(trial.number), "sweepyard.seed": str(trial.seed)}
            if trial.rewind_count:
                tags[_REWIND_COUNT_TAG] = str(trial.rewind_count)
            run_name = f"trial-{trial.number:03d}-reference" if trial.is_reference else f"trial-{trial.number:03d}"
            run = self.client.create_run(experiment_id, entities.to_milliseconds(trial.created_time), tags, run_name)
            remote_run = _RemoteRun.from_entity(run)
        self._trial_runs[trial.number] = remote_run
        return remote_run

    def _sync_images(self, sweep: SweepState, trial: Trial) -> None:
        remote_run = self._trial_runs[trial.number]
        best_result = trial.best_results.get(sweep.plan.objective)
        if best_result is None or not trial.status.is_terminal or remote_run.is_deleted:
            return
        image_directory = get_image_directory(sweep.get_trial_directory(trial), best_result.epoch)
        if remote_run.tags.get(_IMAGE_EPOCH_TAG) != str(best_result.epoch) and storage.list_children(image_directory):
            self.client.log_artifacts(remote_run.run_id, str(storage.fetch_to_local(image_directory)))
            self.client.set_tag(remote_run.run_id, _IMAGE_EPOCH_TAG, str(best_result.epoch), synchronous=True)
            remote_run.tags[_IMAGE_EPOCH_TAG] = str(best_result.epoch)

    def _send_data(
        self, remote_run: _RemoteRun, run: Run, config: Mapping[str, Any], tags: dict[str, str], plan: Plan | None
    ) -> None:
        params = [] if _SYNCED_EPOCH_TAG in remote_run.tags else entities.create_params(config)
        synced_epoch = int(remote_run.tags.get(_SYNCED_EPOCH_TAG, 0))
        metrics = list(entities.create_curve_metrics(run, plan, synced_epoch))
        if isinstance(run, Trial) and run.test and entities.FLAGS_TAG not in remote_run.tags:
            test_scores = {f"test_{name}": value for name, value in run.test.metrics.items()}
            metrics += entities.create_metrics(test_scores, run.test.time, run.epoch)
        status = Status.FINISHED if run.status is Status.CACHED else run.status
        tags = tags | {"sweepyard.status": status.value, _SYNCED_EPOCH_TAG: str(max(synced_epoch, run.epoch))}
        if run.error or _ERROR_TAG in remote_run.tags:
            tags[_ERROR_TAG] = entities.format_text(run.error or "")
        changed_tags = [RunTag(name, value) for name, value in tags.items() if remote_run.tags.get(name) != value]
        while len(metrics) > _MAX_BATCH_METRICS or len(params) > _MAX_BATCH_PARAMS:
            batch = metrics[:_MAX_BATCH_METRICS], params[:_MAX_BATCH_PARAMS]
            self.client.log_batch(remote_run.run_id, *batch, synchronous=True)
            metrics = metrics[_MAX_BATCH_METRICS:]
            params = params[_MAX_BATCH_PARAMS:]
        if metrics or params or changed_tags:
            # The tag of the synced epoch goes with the last batch, and MLflow stores it after the batch's metrics.
            self.client.log_batch(remote_run.run_id, metrics, params, changed_tags, synchronous=True)
            remote_run.tags |= tags

    def _send_status(self, remote_run: _RemoteRun, run: Run, status: str) -> None:
        if remote_run.status == status:
            return
        if status in ("SCHEDULED", "RUNNING"):
            self.client.update_run(remote_run.run_id, status)
        else:
            end_time = run.results[-1].time if run.status is Status.CACHED else run.updated_time
            self.client.set_terminated(remote_run.run_id, status, entities.to_milliseconds(end_time))
        remote_run.status = status


def _get_trial_status(sweep: SweepState, trial: Trial) -> str:
    is_abandoned = trial.status is Status.PAUSED and not sweep.is_running
    return entities.MLFLOW_STATUSES[Status.INTERRUPTED if is_abandoned else trial.status]


def _is_outdated(remote_run: _RemoteRun, trial: Trial) -> bool:
    return not remote_run.is_deleted and int(remote_run.tags.get(_REWIND_COUNT_TAG, 0)) < trial.rewind_count


def _format_run_path(experiment_id: str | None, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}"
