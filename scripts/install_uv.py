"""Install uv into a new virtual environment, using only the standard library. The Makefile runs this if uv is absent.

Usage: python3 install_uv.py ENVIRONMENT_DIRECTORY
"""

import importlib.util
import os
import subprocess
import sys
import urllib.request
import venv
from pathlib import Path

UV_REQUIREMENT = "uv>=0.14"
PIP_ZIPAPP_URL = os.environ.get("PIP_ZIPAPP_URL", "https://bootstrap.pypa.io/pip/pip.pyz")
DOWNLOAD_TIMEOUT_SECONDS = 60


def prepare_pip_command(environment_directory: Path) -> list[str]:
    """Return a pip command that installs into `environment_directory`. Debian's Python lacks pip and ensurepip."""
    python = str(environment_directory / "bin" / "python")
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", python]
    if subprocess.run([python, "-m", "ensurepip"], capture_output=True).returncode == 0:
        return [python, "-m", "pip"]
    zipapp_path = environment_directory / "pip.pyz"
    with urllib.request.urlopen(PIP_ZIPAPP_URL, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
        zipapp_path.write_bytes(response.read())
    return [python, str(zipapp_path)]


def install_uv(environment_directory: Path) -> None:
    try:
        venv.create(environment_directory, symlinks=True)
        pip_command = prepare_pip_command(environment_directory)
        subprocess.run([*pip_command, "install", "--quiet", "--only-binary=:all:", UV_REQUIREMENT], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"failed to install {UV_REQUIREMENT}: {error}. Put uv on PATH, or install pip for {sys.executable}")


if __name__ == "__main__":
    install_uv(Path(sys.argv[1]))
