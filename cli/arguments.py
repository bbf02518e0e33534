"""The argument parser of each command. The `dest` of an argument is a parameter of the command's handler."""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any, NoReturn, override

from sweepyard.spaces.errors import InputError

BASH_COMPLETION_PREAMBLE = """
_sweepyard_names() {
  (cd "${SWEEPYARD_HOME:-sweeps}" 2>/dev/null && compgen -d -X '[._]*' -- "$1" | grep -v '^mlflow')
}
"""
_SWEEP_COMPLETERS = {
    "bash": "_sweepyard_names",
    "zsh": "{compadd ${SWEEPYARD_HOME:-sweeps}/*/sweep.json(N\\:h\\:t)}",
}
_PATH_COMPLETERS = {"bash": "_shtab_compgen_files", "zsh": "_files", "tcsh": "f"}
_OUTPUT_FORMATS = ("table", "json", "csv", "md", "latex")

type _CommandFactory = Callable[[str, str], ArgumentParser]
"""Takes the name and the summary of a new command, and returns its parser."""


class _RaisingArgumentParser(ArgumentParser):
    """Raises `InputError` instead of printing the usage and exiting."""

    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def build_parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """Return the root parser, and the parser of each command by name."""
    root_parser = _RaisingArgumentParser(
        prog="sweepyard",
        description="Hyperparameter search for robustness, privacy and forensics research.",
        epilog="Sweeps are stored in $SWEEPYARD_HOME, by default ./sweeps. Try: sweepyard run pni",
    )
    root_parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = root_parser.add_subparsers(title="commands", metavar="COMMAND")

    def add_command(name: str, summary: str) -> ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    _add_sweep_commands(add_command)
    _add_result_commands(add_command)
    _add_maintenance_commands(add_command)
    return root_parser, dict(subparsers.choices)


def _add_sweep_commands(add_command: _CommandFactory) -> None:
    parser = add_command("methods", "list the methods, or describe one")
    parser.add_argument("method", nargs="?", metavar="METHOD")

    parser = add_command("init", "write a commented sweep file, and its JSON Schema")
    parser.add_argument("method", metavar="METHOD")
    _add_path_argument(parser, "--out", dest="output_path", metavar="FILE.yaml", help="default: the method's name")

    parser = add_command("run", "launch a sweep")
    _add_path_argument(parser, "target", metavar="METHOD|FILE.yaml")
    _add_driver_arguments(parser, overrides_help="such as trials=8 or config.lr=0.1")
    parser.add_argument("--dry-run", action="store_true", help="check the settings, print the plan and stop")

    parser = add_command("status", "show the progress of one sweep, or list all")
    _add_sweep_argument(parser, nargs="?")
    parser.add_argument("--json", dest="as_json", action="store_true")

    parser = add_command("stop", "stop a running sweep, so that it can be resumed")
    _add_sweep_argument(parser)

    parser = add_command("resume", "continue interrupted trials, retry failed ones, extend the budget")
    _add_sweep_argument(parser)
    _add_driver_arguments(parser, overrides_help="trials, epochs, hours, device_hours, concurrency or resources")


def _add_result_commands(add_command: _CommandFactory) -> None:
    parser = add_command("leaderboard", "rank the trials of one or more sweeps")
    _add_sweep_argument(parser, "names", nargs="+")
    _add_ranking_arguments(parser, default_top=5)
    parser.add_argument("--by", metavar="METRIC", help="default: the first objective")
    parser.add_argument("--pareto", action="store_true", help="only the Pareto-optimal trials")
    parser.add_argument(
        "--baseline",
        action=argparse.BooleanOptionalAction,
        help="add the reference trial if it is not among the top; the default, except in json and csv",
    )

    parser = add_command("audit", "train the finalists again on fresh seeds, and score them on test data")
    _add_sweep_argument(parser)
    _add_driver_arguments(parser, overrides_help="concurrency, resources, or an option that is for audit only")
    _add_ranking_arguments(parser, default_top=3)
    parser.add_argument("--seeds", dest="seed_count", type=int, default=5, metavar="N", help="default 5")

    parser = add_command("report", "write a self-contained HTML report of one or more sweeps")
    _add_sweep_argument(parser, "names", nargs="+")
    _add_path_argument(parser, "--out", dest="output_path", metavar="FILE.html", help="default: the first sweep's name")
    _add_path_argument(
        parser,
        "--figures",
        dest="figure_directory",
        metavar="DIR",
        help="for the PNG and PDF files; default: next to the page",
    )

    parser = add_command("export", "export a trial's weights, settings and upstream stages")
    _add_sweep_argument(parser)
    _add_path_argument(parser, "--out", dest="output_directory", required=True, metavar="DIR")
    parser.add_argument("--trial", dest="trial_number", type=int, metavar="N", help="default: the best trial")
    parser.add_argument("--by", metavar="METRIC", help="as for leaderboard; default: the first objective")
    _add_where_argument(parser)
    parser.add_argument(
        "--register", dest="model_name", metavar="MODEL", help="also register it in MLflow under this name"
    )

    parser = add_command("apply", "run an export on your own images")
    _add_path_argument(parser, "export_directory", metavar="DIR")
    _add_path_argument(
        parser, "inputs", nargs="+", metavar="INPUT", help="images, image directories, or a setting such as target=NAME"
    )
    _add_path_argument(
        parser, "--out", dest="output_directory", required=True, metavar="DIR", help="a new or empty directory"
    )


def _add_maintenance_commands(add_command: _CommandFactory) -> None:
    parser = add_command("ui", "serve the MLflow UI for the sweeps, on the loopback interface")
    parser.add_argument("--port", type=int, help="default: the first free one from 5000")

    parser = add_command("sync", "sync a sweep's event log to MLflow")
    _add_sweep_argument(parser)

    parser = add_command("cache", "list or prune the cache of upstream stages")
    parser.add_argument("action", nargs="?", choices=("list", "prune"), default="list")
    parser.add_argument("keys", nargs="*", metavar="KEY", help="entries to prune; default: those no sweep references")
    parser.add_argument(
        "--all", dest="prune_all", action="store_true", help="prune every entry that no running sweep uses"
    )
    parser.add_argument(
        "--older-than", dest="older_than_days", type=float, metavar="DAYS", help="prune entries unused for DAYS days"
    )
    parser.add_argument("--json", dest="as_json", action="store_true")

    parser = add_command("completion", "print a completion script for your shell")
    parser.add_argument("shell", choices=("bash", "zsh"))


def _add_sweep_argument(parser: ArgumentParser, dest: str = "name", **settings: Any) -> None:
    parser.add_argument(dest, metavar="NAME", **settings).complete = _SWEEP_COMPLETERS  # type: ignore[attr-defined]


def _add_path_argument(parser: ArgumentParser, name: str, **settings: Any) -> None:
    parser.add_argument(name, **settings).complete = _PATH_COMPLETERS  # type: ignore[attr-defined]


def _add_driver_arguments(parser: ArgumentParser, overrides_help: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=overrides_help)
    parser.add_argument("--address", help="a Ray cluster: auto or HOST:PORT; with --detach also http://HOST:8265")
    parser.add_argument("--detach", action="store_true", help="run in the background")


def _add_where_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--where", action="append", default=[], metavar="CONDITION", help="such as 'psnr>=35'")


def _add_ranking_arguments(parser: ArgumentParser, default_top: int) -> None:
    parser.add_argument("--top", type=int, default=default_top, metavar="K", help=f"default {default_top}")
    _add_where_argument(parser)
    parser.add_argument("--group-by", metavar="OPTION", help="only the best trial for each of its values")
    parser.add_argument("--format", dest="output_format", type=str.lower, choices=_OUTPUT_FORMATS, default="table")
