"""The handler of each command. A handler's module is imported only when its command runs."""

import pkgutil
from collections.abc import Callable

from .exit_status import ExitStatus

type CommandHandler = Callable[..., ExitStatus | None]
"""Takes the parsed arguments by keyword. None means success."""

COMMAND_HANDLERS = {
    "version": "setup_commands:print_version",
    "completion": "setup_commands:print_completion_script",
    "methods": "setup_commands:show_methods",
    "init": "setup_commands:write_sweep_file",
    "run": "driver_commands:run_sweep",
    "resume": "driver_commands:resume_sweep",
    "audit": "driver_commands:audit_sweep",
    "stop": "driver_commands:stop_sweep",
    "status": "result_commands:show_status",
    "leaderboard": "result_commands:show_leaderboard",
    "report": "result_commands:write_html_report",
    "export": "result_commands:export_model",
    "apply": "result_commands:apply_model",
    "ui": "tracking_commands:serve_mlflow_ui",
    "sync": "tracking_commands:sync_sweep",
    "cache": "cache_commands:manage_cache",
}


def load_handler(command: str) -> CommandHandler:
    """Import and return the handler of `command`, a key of `COMMAND_HANDLERS`."""
    return pkgutil.resolve_name(f"{__package__}.{COMMAND_HANDLERS[command]}")
