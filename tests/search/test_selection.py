"""Leaderboards, `export` and `restore` select the same trial and epoch."""

import json
from pathlib import Path

import pytest
from support import SweepHarness, run_audit, run_sweep
from user_methods import TRAINABLES, TWO_OBJECTIVES_SWEEP, write_file

from sweepyard import analysis, search
from sweepyard.spaces import InputError


@pytest.fixture(autouse=True)
def sweep(home):
    write_file("t.py", TRAINABLES)
    return run_sweep("t.py:two_objectives", **TWO_OBJECTIVES_SWEEP)


def test_failed_trial_has_no_rank_and_is_not_exported_or_audited(sweep, cli):
    rows = json.loads(cli("leaderboard", "s", "--format", "json")[1])
    assert [(row["trial"], row["rank"], row["pareto"]) for row in rows] == [
        (1, 1, True),
        (0, 2, False),
        (2, None, False),
    ]
    assert analysis.export("s", "model")["trial"] == 1
    assert [finalist.source.number for finalist in run_audit(sweep, top=3).finalists] == [1, 0]


def test_failed_trial_stays_unranked_until_a_retry_gives_a_result(sweep):
    assert SweepHarness(sweep.directory).simulate_crash().trials[2].status == "interrupted"
    assert analysis.leaderboard("s")["trial"].tolist() == [1, 0, 2]


def test_explicit_export_of_a_failed_trial_says_that_it_failed(cli):
    status, _, error_output = cli("export", "s", "--trial", "2", "--out", "model")
    assert status == 0
    assert "Trial 2 failed" in error_output
    assert json.loads(Path("model/export.json").read_text())["status"] == "failed"
    assert "The trial failed" in Path("model/README.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_trial", "expected_epoch"),
    [
        ([], 1, 3),
        (["--where", "psnr>=35", "--where", "status=finished"], 1, 1),
        (["--by", "psnr"], 0, 1),
        (["--where", "config.lr<0.15"], 0, 3),
    ],
)
def test_export_takes_the_first_row_of_the_leaderboard(cli, arguments, expected_trial, expected_epoch):
    row = json.loads(cli("leaderboard", "s", "--format", "json", *arguments)[1])[0]
    assert cli("export", "s", "--out", "model", *arguments)[0] == 0
    export = json.loads(Path("model/export.json").read_text())
    assert (export["trial"], export["epoch"]) == (expected_trial, expected_epoch)
    assert export["metrics"] == row["metrics"]
    assert search.rescore("model") == row["metrics"]


def test_trial_and_conditions_select_one_epoch():
    assert search.restore("s", 0, where="psnr>=35").validate()["psnr"] == 35
    with pytest.raises(InputError, match="no scored trial 0 with psnr>=36"):
        analysis.export("s", "model", trial=0, where="psnr>=36")


def test_option_and_metric_of_the_same_name_are_told_apart(cli):
    assert analysis.leaderboard("s", where="config.lr>=0.15")["trial"].tolist() == [1, 2]
    assert analysis.leaderboard("s", where="metrics.lr>=0.05")["trial"].tolist() == [2]
    with pytest.raises(InputError, match=r"write metrics\.lr or config\.lr"):
        analysis.leaderboard("s", where="lr>=0.15")
    headings = cli("leaderboard", "s", "--format", "md")[1].splitlines()[0].strip("| ").split(" | ")
    assert headings == ["rank", "trial", "status", "epoch", "pareto", "acc", "psnr", "config.lr", "lr"]
