"""No command overwrites a file that sweepyard did not write, or leaves a hidden file when it is interrupted."""

import os
import re
import signal
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from PIL import Image
from support import WALK, run_sweep

from sweepyard.analysis.rendering import html_report
from sweepyard.analysis.rendering.figures import ReportFigure
from sweepyard.analysis.rendering.report_ownership import embed_digest, is_unedited_output
from sweepyard.search import eventlog
from sweepyard.search.planning.settings import Settings
from sweepyard.spaces import InputError
from sweepyard.trainables.storage.atomic import stage_output_directory

PAGE = Path("s.html")
PNG_FIGURE = Path("s-figures/s-curve.png")
PDF_FIGURE = Path("s-figures/s-curve.pdf")


def snapshot_tree(root=Path()):
    return {path: path.read_bytes() if path.is_file() else path.is_symlink() for path in root.rglob("*")}


@pytest.fixture
def report_figure(monkeypatch):
    """The only figure in the report of a new sweep named `s`. It is empty, so that it renders quickly."""
    run_sweep(trials=1)
    figure = ReportFigure("curve", "Curve", "", Figure((0.2, 0.2)))
    monkeypatch.setattr(html_report, "draw_figures", lambda sweep: [figure])
    return figure


def write_release_0_2_report(report_figure):
    sweep = eventlog.read_sweep(eventlog.find_sweep_directory("s"))
    page = html_report.render_page([sweep], {sweep.sweep_id: [report_figure]})
    PAGE.write_text(re.sub(r'<meta name="generator".*\n', "", page))
    PNG_FIGURE.parent.mkdir()
    PNG_FIGURE.write_bytes(report_figure.to_bytes("png"))
    PDF_FIGURE.write_bytes(report_figure.to_bytes("pdf"))


def assert_refused(cli, path, *arguments):
    expected_tree = snapshot_tree()
    exit_status, _, error_text = cli(*arguments)
    assert exit_status == 2
    assert str(path) in error_text
    assert snapshot_tree() == expected_tree


PATH_FACTORIES = {
    "file": lambda path: path.write_text("notes"),
    "empty file": Path.touch,
    "directory": Path.mkdir,
    "dangling link": lambda path: path.symlink_to("missing"),
    "pipe": os.mkfifo,
}


@pytest.mark.parametrize("path_type", PATH_FACTORIES)
@pytest.mark.parametrize("path", [PAGE, PDF_FIGURE], ids=str)
def test_report_refuses_an_existing_path(cli, report_figure, path, path_type):
    path.parent.mkdir(exist_ok=True)
    PATH_FACTORIES[path_type](path)
    assert_refused(cli, path, "report", "s")


def test_report_writes_no_page_if_the_figure_directory_is_a_file(cli, report_figure):
    PNG_FIGURE.parent.write_text("notes")
    assert_refused(cli, PNG_FIGURE.parent, "report", "s")


@pytest.mark.parametrize("path_type", PATH_FACTORIES)
@pytest.mark.parametrize("name", ["s.yaml", "s.schema.json"])
def test_init_refuses_an_existing_path(cli, name, path_type):
    PATH_FACTORIES[path_type](Path(name))
    assert_refused(cli, name, "init", WALK, "--out", "s.yaml")


@pytest.mark.parametrize("path", [PAGE, PNG_FIGURE, PDF_FIGURE], ids=str)
def test_report_replaces_its_own_output_until_that_is_edited(cli, report_figure, path):
    assert cli("report", "s")[0] == 0
    first_inode = path.stat().st_ino
    assert cli("report", "s")[0] == 0
    assert path.stat().st_ino != first_inode
    with Image.open(PNG_FIGURE) as image:
        image.verify()
    path.write_bytes(path.read_bytes().replace(b"e", b"E", 1))
    assert_refused(cli, path, "report", "s")


def test_report_replaces_the_output_of_release_0_2(cli, report_figure):
    write_release_0_2_report(report_figure)
    assert cli("report", "s")[0] == 0
    assert all(b"sweepyard-sha256" in path.read_bytes() for path in (PAGE, PNG_FIGURE, PDF_FIGURE))


@pytest.mark.parametrize("path", [PAGE, PNG_FIGURE], ids=str)
def test_report_refuses_output_of_release_0_2_that_was_modified_later(cli, report_figure, path):
    write_release_0_2_report(report_figure)
    modified_time = time.time() + 600
    os.utime(path, (modified_time, modified_time))
    assert_refused(cli, path, "report", "s")


def test_embedded_digest_detects_any_changed_byte(tmp_path):
    path = tmp_path / "page.html"
    content = embed_digest(b"<html>text</html>", path)
    path.write_bytes(content)
    assert is_unedited_output(path, path)
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        assert not is_unedited_output(path, path)


@pytest.mark.parametrize("directory_exists", [False, True])
@pytest.mark.parametrize("name", ["results.json", "sub"])
@pytest.mark.parametrize("path_type", PATH_FACTORIES)
def test_path_that_appears_during_staging_is_not_replaced(directory_exists, name, path_type):
    output_directory = Path("out")
    if directory_exists:
        output_directory.mkdir()
    with (
        pytest.raises(InputError, match=f"{name} exists"),
        stage_output_directory(output_directory) as staging_directory,
    ):
        (staging_directory / "sub").mkdir()
        for output_name in ("a.png", "results.json", "sub/b.png", "z.png"):
            (staging_directory / output_name).write_text("output")
        output_directory.mkdir(exist_ok=True)
        PATH_FACTORIES[path_type](output_directory / name)
        expected = snapshot_tree(output_directory)
    assert snapshot_tree() == expected | {output_directory: False}


def test_outputs_move_into_the_working_directory():
    with stage_output_directory(Path()) as staging_directory:
        (staging_directory / "sub").mkdir()
        (staging_directory / "sub" / "a.png").write_text("output")
    assert snapshot_tree() == {Path("sub"): False, Path("sub/a.png"): b"output"}


def run_with_signal(signal_number, statement, prelude=""):
    """Run `statement` in a process that gets the signal twice, once it has written and synced an output."""
    code = f"""
import os, signal, sys
from pathlib import Path
from sweepyard.analysis.results.loading import load_sweep
from sweepyard.cli.main import main
from sweepyard.search import eventlog
from sweepyard.trainables.storage.atomic import stage_output_directory, write_atomically, write_outputs
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
def send_signal(descriptor):
    try:
        signal.raise_signal({signal_number})
    finally:
        signal.raise_signal({signal_number})
os.fsync = send_signal
{prelude}
{statement}
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


STAGING_STATEMENT = """
with stage_output_directory(Path('new/out')) as staging_directory, write_atomically(staging_directory / 'a') as path:
    path.write_text('x')
"""
WRITE_STATEMENTS = {
    "directory": STAGING_STATEMENT,
    "files": "write_outputs({Path('new/a.html'): b'x'})",
    "sweep": "eventlog.create_sweep_directory(Path('home/new').resolve(), load_sweep('s').plan, {})",
}


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize("output_type", WRITE_STATEMENTS)
def test_python_call_cleans_up_and_is_terminated_by_the_signal(signal_number, output_type):
    run_sweep(trials=1)
    expected_tree = snapshot_tree()
    process = run_with_signal(signal_number, WRITE_STATEMENTS[output_type])
    assert process.returncode == -signal_number
    assert "Interrupt" in process.stderr
    assert snapshot_tree() == expected_tree


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "arguments"),
    [
        (signal.SIGTERM, ["export", "s", "--out", "model"]),
        (signal.SIGHUP, ["report", "s"]),
        (signal.SIGINT, ["init", WALK]),
        (signal.SIGTERM, ["run", WALK, "--detach"]),
    ],
)
def test_interrupted_command_reports_the_interrupt_and_leaves_no_file(signal_number, arguments):
    run_sweep(trials=1)
    expected_tree = snapshot_tree()
    process = run_with_signal(signal_number, f"sys.exit(main({arguments!r}))")
    assert process.returncode == 1
    assert process.stderr.endswith("Interrupted.\n")
    assert snapshot_tree() == expected_tree


@pytest.mark.slow
def test_ignored_sighup_stays_ignored():
    process = run_with_signal(signal.SIGHUP, STAGING_STATEMENT, prelude="signal.signal(signal.SIGHUP, signal.SIG_IGN)")
    assert process.returncode == 0
    assert Path("new/out/a").read_text() == "x"


@pytest.mark.slow
def test_sigkill_leaves_only_visible_names_that_the_next_run_reports():
    run_with_signal(signal.SIGKILL, STAGING_STATEMENT)
    (staging_directory,) = Path("new").iterdir()
    assert staging_directory.name.startswith("out.sweepyard-incomplete-")
    assert not list(Path().rglob(".*"))
    process = run_with_signal(signal.SIGCONT, STAGING_STATEMENT)
    assert process.returncode == 0
    assert f"{staging_directory.name} is the incomplete output of another run" in process.stderr


@pytest.mark.slow
def test_sweep_whose_creation_was_killed_is_not_listed(home):
    sweep = run_sweep(trials=1)
    prelude = "os.fsync = lambda descriptor: None; Path.rename = lambda *paths: send_signal(0)"
    assert run_with_signal(signal.SIGKILL, WRITE_STATEMENTS["sweep"], prelude).returncode == -signal.SIGKILL
    assert eventlog.list_sweep_directories(home) == [sweep.directory]


@pytest.mark.parametrize("stored_form", ["NFC", "NFD"])
def test_sweep_name_resolves_and_is_reserved_in_both_unicode_forms(cli, home, stored_form):
    sweep = run_sweep(name="cafe\u0301", trials=1)
    assert sweep.name == "caf\u00e9"
    sweep_directory = sweep.directory.rename(home / unicodedata.normalize(stored_form, sweep.name))
    for name in ("caf\u00e9", "cafe\u0301"):
        assert eventlog.find_sweep_directory(name) == sweep_directory
        assert eventlog.find_sweep_directory(home / name) == sweep_directory
        assert cli("run", WALK, f"name={name}", "--dry-run")[0] == 2


@given(st.text("aéñüÅệйが한कि", min_size=1, max_size=59))
def test_decomposed_name_is_accepted_as_its_composed_form(suffix):
    name = "s" + suffix
    assert Settings.validate_values({"name": unicodedata.normalize("NFD", name)}).name == unicodedata.normalize(
        "NFC", name
    )
