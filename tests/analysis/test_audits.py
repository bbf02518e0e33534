"""Audits of sweeps, and their summaries."""

import json

import numpy as np
import pytest
from support import TOY, X_SPACE, read_training_log, run_audit, run_sweep, run_with_crashes

from sweepyard import analysis
from sweepyard.analysis.rendering.audit_tables import build_audit_tables
from sweepyard.analysis.rendering.result_tables import build_result_tables
from sweepyard.analysis.results.audit_summary import get_latest_audit, load_report_subject, select_finalists
from sweepyard.analysis.results.leaderboard import LeaderboardQuery
from sweepyard.search import eventlog
from sweepyard.search.planning.audit_plan import plan_audit
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.spaces import InputError

NOISY_METHOD = f"{TOY}:LUCKY"
SWEEP_SETTINGS = {"space": X_SPACE, "trials": 12, "epochs": 2, "searcher": "random", "scheduler": "none"}


def count_test_evaluations():
    return sum(fields[0] == "tested" for fields in read_training_log())


@pytest.mark.slow
def test_audit_uses_fresh_seeds_tests_every_model_once_and_survives_crashes(cli):
    sweep = run_sweep(NOISY_METHOD, **SWEEP_SETTINGS)
    assert count_test_evaluations() == 0
    summary = run_audit(sweep, top=2, seeds=3)
    assert {finalist.source.number for finalist in summary.finalists} >= {0, get_best_trial(sweep).trial.number}
    assert not {run.seed for run in summary.audit.trials} & {trial.seed for trial in sweep.trials}
    assert run_audit(sweep, top=2, seeds=3).audit.sweep_id == summary.audit.sweep_id
    assert len(summary.audit.trials) == 9
    assert count_test_evaluations() == 9
    for record in analysis.audit("s").to_dict("records"):
        search_score = sweep.trials[record["trial"]].best_results["score"].metrics["score"]
        assert record["low"] < record["mean"]
        assert record["mean"] == pytest.approx(np.mean(record["scores"]))
        assert record["gap"] == pytest.approx(record["mean"] - search_score)

    plan, audit_directory, initial_files = plan_audit(sweep, select_finalists(sweep, LeaderboardQuery(2)), 4, {})
    eventlog.create_sweep_directory(audit_directory, plan, initial_files)
    second_summary = get_latest_audit(run_with_crashes(audit_directory))
    expected_scores = {finalist.label: finalist.list_scores("score") for finalist in summary.finalists}
    repeated_scores = {finalist.label: finalist.list_scores("score")[:3] for finalist in second_summary.finalists}
    assert repeated_scores == expected_scores
    assert "audit 2 of the sweep" in build_audit_tables(second_summary)[0].caption
    assert json.loads(cli("status", "s.audit-2", "--json")[1])["state"] == "done"


def test_audit_accepts_only_audit_options():
    sweep = run_sweep(NOISY_METHOD, **SWEEP_SETTINGS | {"trials": 2})
    assert run_audit(sweep, **{"config.harder": 100}).finalists[0].estimate_metric("score").mean < -90
    with pytest.raises(InputError, match="an audit can set harder"):
        run_audit(sweep, **{"config.x": 0})
    with pytest.raises(InputError, match="epochs cannot change"):
        run_audit(sweep, epochs=9)


def test_audit_has_its_own_result_tables_and_the_report_of_the_audited_sweep():
    sweep = run_sweep(NOISY_METHOD, **SWEEP_SETTINGS | {"trials": 2})
    audit = run_audit(sweep).audit
    assert build_result_tables(sweep)[0].title.startswith("s: ")
    assert build_result_tables(audit)[0].title.startswith("Audit of s: ")
    assert load_report_subject(sweep) is sweep
    assert load_report_subject(audit).sweep_id == sweep.sweep_id
    sweep.directory.rename(sweep.directory.with_name("renamed"))
    assert load_report_subject(audit) is audit


@pytest.mark.slow
def test_audit_intervals_cover_the_true_score_although_the_search_score_is_biased():
    is_covered = []
    search_errors = []
    audit_errors = []
    for seed in range(100):
        sweep = run_sweep(NOISY_METHOD, **SWEEP_SETTINGS | {"epochs": 1, "trials": 10}, name=f"s{seed}", seed=10 * seed)
        best_row = get_best_trial(sweep)
        finalists = run_audit(sweep, seeds=3).finalists
        best_finalist = next(finalist for finalist in finalists if finalist.source.number == best_row.trial.number)
        true_score = -0.1 * best_finalist.params["x"] ** 2
        estimate = best_finalist.estimate_metric("score")
        is_covered.append(abs(estimate.mean - true_score) <= estimate.margin)
        search_errors.append(best_row.get_metric("score") - true_score)
        audit_errors.append(estimate.mean - true_score)
    coverage = np.mean(is_covered)
    search_bias = np.mean(search_errors)
    audit_bias = np.mean(audit_errors)
    print(f"coverage {coverage:.0%}; bias of the search score {search_bias:.3f}, and of the audit {audit_bias:.3f}")
    assert 0.89 <= coverage < 1
    assert search_bias > 1.2
    assert abs(audit_bias) < 0.2


def test_audit_validates_at_the_same_epochs_as_the_search():
    sweep = run_sweep(space=X_SPACE, trials=2, epochs=5, validate_every=5)
    for state in (sweep, run_audit(sweep).audit):
        assert [result.epoch for result in state.trials[0].results if result.is_validated] == [1, 3, 5]
