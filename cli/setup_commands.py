"""The handlers of `--version`, `completion`, `methods` and `init`. Each imports its own dependencies."""

from pathlib import Path

from .arguments import BASH_COMPLETION_PREAMBLE, build_parsers
from .terminal import print_status, suggest_command


def print_version() -> None:
    """Print the installed version."""
    from importlib import metadata

    print(f"sweepyard {metadata.version('sweepyard')}")


def print_completion_script(shell: str) -> None:
    """Print the completion script for `shell`, which is `bash` or `zsh`."""
    import shtab

    root_parser, _ = build_parsers()
    print(shtab.complete(root_parser, shell, preamble=BASH_COMPLETION_PREAMBLE if shell == "bash" else ""))


def show_methods(method: str | None) -> None:
    """Describe `method`, or list all methods if it is None."""
    from .layout import print_renderables
    from .method_views import render_method, render_method_list

    if method:
        print_renderables(*render_method(method))
        suggest_command("init", method)
    else:
        print_renderables(render_method_list())
        print_status("Next: sweepyard methods METHOD, or sweepyard run METHOD")


def write_sweep_file(method: str, output_path: str | None) -> None:
    """Write a sweep file for `method` with its JSON Schema, and print its path."""
    from sweepyard.search.planning.templates import write_template

    path = write_template(method, Path(output_path) if output_path else None)
    print(path)
    suggest_command("run", str(path), "--dry-run")
