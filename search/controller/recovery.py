"""Finding the trials whose checkpoints or upstream stages are missing or damaged, so that they are trained again."""

from sweepyard.search.stages.code_versions import CodeVersions
from sweepyard.search.stages.provenance import TrialInputs
from sweepyard.search.stages.resolver import sort_topologically
from sweepyard.search.state.events import TrialRewound
from sweepyard.search.state.ranking import rank_trials
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables import storage
from sweepyard.trainables.storage.checksums import DamagedFileError, verify_checkpoint

from .workflows import create_workflow

_VERIFIED_BUCKET_TRIALS = 10
"""Verifying a checkpoint in a bucket downloads it, so only this many of the best trials are verified there."""


def find_rewind(sweep: SweepState, trial: Trial, *, verify_content: bool) -> TrialRewound | None:
    """Return the event that rewinds `trial` to its last usable epoch, or None if its checkpoints are intact."""
    best_epochs = {result.epoch for result in trial.best_results.values()}
    for epoch in sorted(best_epochs):
        if cause := _find_checkpoint_fault(sweep, trial, epoch, verify_content):
            return TrialRewound(trial.number, 0, cause)
    needs_latest = not trial.status.is_terminal and trial.epoch not in {0, *best_epochs}
    if needs_latest and (cause := _find_checkpoint_fault(sweep, trial, trial.epoch, verify_content)):
        return TrialRewound(trial.number, max(best_epochs, default=0), cause)
    return None


def find_repairable_trials(sweep: SweepState, versions: CodeVersions) -> list[int]:
    """Return the finished and pruned trials that cannot be exported until they or their stages are trained again.

    A checkpoint that does not exist may have been deleted on purpose, so it is replaced only for the winner.
    """
    if create_workflow(sweep.plan).has_test_job:  # Training again would use the test data again.
        return []
    ranked_trials = [
        row.trial for row in rank_trials([sweep]) if row.trial.best_results and not row.trial.weights_deleted
    ]
    if storage.is_remote(sweep.directory):
        ranked_trials = ranked_trials[:_VERIFIED_BUCKET_TRIALS]
    stage_faults: dict[tuple[object, ...], bool] = {}
    trial_numbers = []
    for rank_index, trial in enumerate(ranked_trials):
        if trial.status not in (Status.FINISHED, Status.PRUNED):
            continue
        if rank_index > 0 and find_rewind(sweep, trial, verify_content=False):
            continue
        epoch = trial.best_results[sweep.plan.objective].epoch
        provenance = trial.get_provenance(epoch)
        stage_identity = (provenance.code_version, *map(id, provenance.stage_runs.values()))
        if provenance.stage_runs and stage_identity not in stage_faults:
            inputs = TrialInputs.from_result(sweep, trial, epoch, versions)
            stage_faults[stage_identity] = any(map(inputs.find_stage_fault, sort_topologically(inputs.dependencies)))
        if stage_faults.get(stage_identity) or find_rewind(sweep, trial, verify_content=True):
            trial_numbers.append(trial.number)
    return trial_numbers


def _find_checkpoint_fault(sweep: SweepState, trial: Trial, epoch: int, verify_content: bool) -> str | None:
    location = sweep.get_checkpoint_path(trial, epoch)
    try:
        if verify_content or not location.is_file():
            verify_checkpoint(location)
    except DamagedFileError as error:
        return str(error)
    return None
