"""The HTML report, the summary reader that it depends on, and exports."""

import re
import shlex
import shutil
import uuid
from html import unescape

import pytest
from browser import check_page_and_count_images
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from large_record import write_sweep
from PIL import Image
from support import CHAIN, TOY, X_SPACE, SweepHarness, create_sweep, run_sweep, snapshot_trials

from sweepyard import analysis, search
from sweepyard.analysis.results.importances import compute_importances
from sweepyard.analysis.results.metric_history import MetricHistory
from sweepyard.search import eventlog
from sweepyard.search.planning.settings import parse_overrides
from sweepyard.search.state.ranking import get_best_trial, rank_trials

MARKUP_LABELS = ["<script>alert(1)</script>", r"$\frac{ & 50% [x] *", "=1+1 é 日本 \U0001f600 ±"]
READER_MODULE = "sweepyard.search.eventlog.reader"


def count_results(sweep):
    return sum(len(trial.results) for trial in sweep.trials)


@pytest.mark.slow
def test_report_has_every_section_escapes_text_and_writes_figure_files(cli, tmp_path):
    run_sweep(
        CHAIN,
        space=X_SPACE | {"label": {"choice": MARKUP_LABELS}},
        objectives=["score", "cost"],
        trials=13,
        epochs=4,
        config={"fail_above": 0.8, "nan_above": 0.6},
        searcher="random",
    )
    assert cli("report", "s")[:2] == (0, "s.html\n")
    page = (tmp_path / "s.html").read_text()
    for figure_title in ("Pareto front", "Option importances", "Parallel", "Best so far", "loss by epoch"):
        assert figure_title in page
    assert "x is too large" in page
    assert "by sharing" in page
    assert "<script" not in page
    assert MARKUP_LABELS[0] in unescape(page)
    assert {path.suffix for path in (tmp_path / "s-figures").glob("s-pareto.*")} == {".png", ".pdf"}
    assert check_page_and_count_images(tmp_path / "s.html") == 7


@pytest.mark.slow
def test_report_works_without_results_and_its_command_reproduces_the_best_trial(cli, tmp_path):
    page_path = tmp_path / "s.html"
    space = X_SPACE | {"left.x": X_SPACE["x"]}
    harness = SweepHarness(create_sweep(CHAIN, space=space, config={"label": "it's $HOME"}, trials=5, seed=3))
    assert cli("report", "s")[0] == 0
    assert "running" in page_path.read_text()
    sweep = harness.run_to_end()
    assert cli("report", "s")[0] == 0
    command = unescape(re.search("<pre>(.*)</pre>", page_path.read_text())[1])
    _, _, target, *overrides = shlex.split(command)
    reproduced_sweep = run_sweep(target, parse_overrides(overrides), name="reproduced")
    expected_snapshot = snapshot_trials(sweep)[get_best_trial(sweep).trial.number]
    assert snapshot_trials(reproduced_sweep)[0][2:] == expected_snapshot[2:]


def test_importances_identify_the_option_that_determines_the_score():
    sweep = run_sweep(space={"n": {"integer": [0, 99]}} | X_SPACE, trials=30, searcher="random")
    importances = compute_importances(sweep, MetricHistory.read(sweep, ["score"]))
    assert importances.fractions["x"] > 0.85
    assert importances.epoch == 1
    assert importances.trial_count == 30


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@given(
    seed=st.integers(0, 999),
    constraints=st.sampled_from([[], ["cost<=0.4"]]),
    block_bytes=st.sampled_from([4000, 10**7]),
)
def test_summary_reader_ranks_exactly_as_the_full_reader(tmp_path, monkeypatch, seed, constraints, block_bytes):
    monkeypatch.setattr(f"{READER_MODULE}.COLUMNAR_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(f"{READER_MODULE}.BLOCK_BYTES", block_bytes)
    sweep_directory = tmp_path / uuid.uuid4().hex
    write_sweep(sweep_directory, trials=12, epochs=20, seed=seed, is_ragged=True, constraints=constraints)
    full_state = eventlog.read_sweep(sweep_directory)
    summary_state = eventlog.read_sweep(sweep_directory, summary_only=True)
    assert count_results(summary_state) < count_results(full_state)
    for metric in ("score", "cost"):
        row_pairs = zip(rank_trials([summary_state], metric), rank_trials([full_state], metric), strict=True)
        for row, expected_row in row_pairs:
            expected_seconds = pytest.approx(expected_row.trial.seconds, abs=2e-3)
            assert row.to_dict() == expected_row.to_dict() | {"seconds": expected_seconds}


@pytest.mark.parametrize(("replacement", "expected_message"), [("{oops\n", "line 10 is"), ("", "follows epoch")])
def test_summary_reader_reports_a_damaged_line(tmp_path, monkeypatch, cli, replacement, expected_message):
    monkeypatch.setattr(f"{READER_MODULE}.COLUMNAR_THRESHOLD_BYTES", 0)
    write_sweep(tmp_path / "s", trials=2, epochs=30)
    (segment_path,) = (tmp_path / "s" / "events").iterdir()
    lines = segment_path.read_text().splitlines(keepends=True)
    lines[9] = replacement
    segment_path.write_text("".join(lines))
    exit_status, _, error_text = cli("leaderboard", tmp_path / "s")
    assert exit_status == 2
    assert expected_message in error_text


def test_user_method_exports_with_its_code_and_apply_rejects_it(cli, tmp_path):
    method_path = tmp_path / "user_method.py"
    method_path.write_text(TOY.read_text())
    sweep = run_sweep("user_method.py:CHAIN", space=X_SPACE, trials=3)
    analysis.export("s", "model", trial=2)
    method_path.unlink()
    shutil.rmtree(sweep.directory.parent)
    assert search.rescore("model")["score"] == sweep.trials[2].best_results["score"].metrics["score"]
    Image.new("L", (4, 4)).save("a.png")
    exit_status, _, error_text = cli("apply", "model", "a.png", "--out", "out")
    assert exit_status == 2
    assert "no way to run on images" in error_text
    assert not (tmp_path / "out").exists()
