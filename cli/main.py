"""The entry point of the `sweepyard` command. Slow imports are deferred until the arguments have been parsed."""

import contextlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from sweepyard.spaces.errors import InputError, match_name

from .arguments import build_parsers
from .exit_status import ExitStatus
from .terminal import print_os_error, print_status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a character of a name.
    with contextlib.ExitStack() as stack:
        return _run_command(list(sys.argv[1:] if argv is None else argv), stack).value


def _run_command(arguments: list[str], stack: contextlib.ExitStack) -> ExitStatus:
    """Signal handlers are entered on `stack`, so they remain installed while an `except` clause reports an error."""
    try:
        parsed_command = _parse_command(arguments)
        if parsed_command is None:
            return ExitStatus.SUCCESS
        command, options = parsed_command
        from sweepyard.trainables.utils.interrupts import unwind_on_termination

        from .dispatch import load_handler

        stack.enter_context(unwind_on_termination())
        _configure_logging()
        exit_status = load_handler(command)(**options)
        sys.stdout.flush()
        return ExitStatus.SUCCESS if exit_status is None else exit_status
    except InputError as error:
        print_status(f"sweepyard: {error}")
        return ExitStatus.BAD_INPUT
    except KeyboardInterrupt:
        print_status("Interrupted.")
        return ExitStatus.FAILURE
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The flush at exit would raise it again.
        return ExitStatus.FAILURE
    except OSError as error:
        print_os_error(error)
        return ExitStatus.FAILURE


def _parse_command(arguments: list[str]) -> tuple[str, dict[str, Any]] | None:
    """Return the command and its options. If `arguments` name no command, print the help and return None."""
    root_parser, command_parsers = build_parsers()
    if not arguments or arguments[0].startswith("-"):
        if root_parser.parse_args(arguments).version:
            return "version", {}
        root_parser.print_help()
        return None
    if arguments == ["version"]:
        return "version", {}
    command = match_name("command", arguments[0], command_parsers)
    return command, vars(command_parsers[command].parse_intermixed_args(arguments[1:]))


def _configure_logging() -> None:
    import logging

    logger = logging.getLogger("sweepyard")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.propagate = False
