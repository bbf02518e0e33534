"""Ranking, queries and output formats of `leaderboard`."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from support import X_SPACE, SweepHarness, create_sweep, run_sweep

from sweepyard import analysis

NOISY_SETTINGS = {"space": X_SPACE, "config": {"noise": 0.3}, "trials": 9, "epochs": 5, "searcher": "random"}
MARKUP_LABELS = ["=1+1", "a|b <i>_x_", r"50% \input{x} & $", "[bold]\x1b[31mred"]
LATEX_UNSAFE_LABELS = ["<script>alert(1)</script>", r"$\frac{ & 50% [x] *", "=1+1 é 日本 \U0001f600 ±"]


def read_leaderboard(cli, *arguments):
    exit_status, output_text, error_text = cli("leaderboard", *arguments, "--format", "json")
    assert exit_status == 0, error_text
    return json.loads(output_text, parse_constant=pytest.fail)


def list_trial_numbers(cli, *arguments):
    return [record["trial"] for record in read_leaderboard(cli, "s", "--top", 99, *arguments)]


@pytest.mark.parametrize(("direction", "aggregation"), [("max", "idxmax"), ("min", "idxmin")])
def test_ranking_agrees_with_pandas_on_the_curves(cli, direction, aggregation):
    run_sweep(objectives={"score": direction}, **NOISY_SETTINGS)
    curves = analysis.curves("s")
    best_epochs = curves.loc[curves.groupby("trial")["score"].agg(aggregation)]
    best_epochs = best_epochs.sort_values("score", ascending=direction == "min")
    expected_rows = list(best_epochs[["trial", "epoch", "score"]].head(5).itertuples(index=False, name=None))
    records = read_leaderboard(cli, "s")
    assert [(record["trial"], record["epoch"], record["metrics"]["score"]) for record in records] == expected_rows
    assert [record["rank"] for record in records] == [1, 2, 3, 4, 5]
    assert analysis.leaderboard("s", top=2)["trial"].tolist() == best_epochs["trial"].head(2).tolist()


def test_ranking_by_another_metric_reorders_the_same_epochs(cli):
    run_sweep(**NOISY_SETTINGS)
    records = read_leaderboard(cli, "s", "--top", 9, "--by", "COST")
    assert [record["metrics"]["cost"] for record in records] == sorted(record["config"]["x"] for record in records)
    expected_epochs = {(record["trial"], record["epoch"]) for record in read_leaderboard(cli, "s", "--top", 9)}
    assert {(record["trial"], record["epoch"]) for record in records} == expected_epochs


def test_diverged_trial_ranks_last_despite_the_best_early_score(cli):
    run_sweep(space={"x": {"grid": [0.3, -1.0, -2.0]}}, config={"nan_above": 0}, searcher="grid", reference=False)
    rows = [(record["trial"], record["status"], record["rank"]) for record in read_leaderboard(cli, "s")]
    assert rows == [(1, "finished", 1), (2, "pruned", 2), (0, "diverged", None)]


def test_pareto_front_is_marked(cli):
    space = {"x": {"grid": [0.3, 0.5, -0.5]}}
    run_sweep(space=space, config={"noise": 0}, objectives=["score", "cost"], searcher="grid", reference=False)
    rows = [(record["config"]["x"], record["pareto"]) for record in read_leaderboard(cli, "s")]
    assert rows == [(0.3, True), (0.5, False), (-0.5, True)]


def test_conditions_groups_and_pareto_set_agree_with_brute_force(cli):
    space = X_SPACE | {"kind": {"grid": ["a", "b", "c"]}}
    run_sweep(space=space, objectives=["score", "cost"], trials=13, epochs=4, searcher="random")
    records = read_leaderboard(cli, "s", "--top", 99)

    matching_numbers = [
        record["trial"] for record in records if record["metrics"]["cost"] <= 0.2 and record["config"]["kind"] != "b"
    ]
    assert list_trial_numbers(cli, "--where", "COST <= 0.2", "--where", "config.kind!=B") == matching_numbers

    best_number_by_kind = {}
    for record in records:
        best_number_by_kind.setdefault(record["config"]["kind"], record["trial"])
    assert len(best_number_by_kind) == 3
    assert list_trial_numbers(cli, "--group-by", "kind") == list(best_number_by_kind.values())

    losses = {record["trial"]: (-record["metrics"]["score"], record["metrics"]["cost"]) for record in records}
    optimal_numbers = [
        number
        for number, point in losses.items()
        if not any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in losses.values())
    ]
    assert 1 < len(optimal_numbers) < 13
    assert list_trial_numbers(cli, "--pareto") == optimal_numbers


def test_only_sweeps_with_the_same_protocol_are_ranked_together(cli):
    run_sweep(name="a", config={"x": 0.9})
    run_sweep(name="b", config={"x": 0.3})
    run_sweep(name="easier", config={"offset": 5})
    records = read_leaderboard(cli, "a", "easier", "b", "a")
    rows = [(record["sweep"], record["group"], record["rank"]) for record in records]
    assert rows == [("b", 1, 1), ("a", 1, 2), ("easier", 2, 1)]
    assert "ranked apart" in cli("leaderboard", "a", "easier")[2]


def test_markdown_table_adds_the_baseline_and_omits_constant_options(cli):
    run_sweep(space=X_SPACE | {"n": {"choice": [1]}}, trials=12, searcher="random")
    lines = cli("leaderboard", "s", "--top", 2, "--format", "md")[1].splitlines()
    assert "0 (ref)" in lines[4]
    assert " x |" in lines[0]
    assert " n |" not in lines[0]
    assert len(read_leaderboard(cli, "s", "--top", 2)) == 2


def test_option_values_are_escaped_in_every_format(cli):
    space = {"label": {"grid": MARKUP_LABELS}}
    run_sweep(space=space, config={"x": -0.5}, searcher="grid", reference=False, scheduler="none")
    outputs = {name: cli("leaderboard", "s", "--format", name)[1] for name in ("csv", "md", "latex", "table")}
    csv_rows = list(csv.DictReader(io.StringIO(outputs["csv"])))
    assert [row["config.label"] for row in csv_rows] == ["'=1+1", *MARKUP_LABELS[1:]]
    assert csv_rows[0]["config.x"] == "-0.5"
    assert r"a\|b \<i\>\_x\_" in outputs["md"]
    assert r"50\% \textbackslash{}input\{x\} \& \$" in outputs["latex"]
    assert "[bold]?[31mred" in outputs["table"]


@pytest.mark.slow
def test_latex_table_compiles_with_any_text(cli, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex with booktabs")
    run_sweep(name="a_b +1", space={"label": {"grid": LATEX_UNSAFE_LABELS}}, searcher="grid")
    table = cli("leaderboard", "a_b +1", "--format", "latex")[1]
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "t.tex").write_text(document)
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"], capture_output=True)
    assert process.returncode == 0, (tmp_path / "t.log").read_text(errors="replace")[-1500:]


@pytest.mark.parametrize("output_format", ["table", "json", "csv", "md", "latex"])
def test_sweep_without_results_has_a_leaderboard(cli, output_format):
    sweep_directory = create_sweep()
    assert cli("leaderboard", "s", "--format", output_format)[0] == 0
    harness = SweepHarness(sweep_directory)
    harness.start_jobs()
    harness.simulate_crash()
    exit_status, output_text, _ = cli("leaderboard", "s", "--format", output_format)
    assert exit_status == 0
    assert "interrupted" in output_text


@pytest.mark.parametrize("arguments", [["t"], ["s", "--top", "0"], ["s", "--by", "scor"], ["s", "--format", "xml"], []])
def test_invalid_arguments_produce_one_error_line(cli, arguments):
    run_sweep()
    exit_status, output_text, error_text = cli("leaderboard", *arguments)
    assert exit_status == 2
    assert output_text == ""
    assert len(error_text.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--where", "scor>1"], "did you mean 'score'"),
        (["--where", "score>high"], "needs one number"),
        (["--where", "__import__('os')"], "expected a comparison"),
        (["--group-by", "knd"], "did you mean 'kind'"),
        (["--pareto"], "needs several objectives"),
    ],
)
def test_invalid_query_is_explained(cli, arguments, expected_message):
    run_sweep()
    exit_status, _, error_text = cli("leaderboard", "s", *arguments)
    assert exit_status == 2
    assert expected_message in error_text
