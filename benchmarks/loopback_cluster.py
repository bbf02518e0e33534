"""A real Ray cluster on this machine's loopback interface, with token authentication and one process for each node.

Run as a script, this module is `ray start` with the changes that keep sweepyard's private Ray off the network.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

NODE_START_TIMEOUT_SECONDS = 180
_OBJECT_STORE_BYTES = 80 * 2**20
_WORKER_TITLE_PREFIXES = ("ray::Worker", "ray::ResourceTrainable")


def find_free_port() -> int:
    """Return a TCP port that is unused on 127.0.0.1."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_process_tree(process: subprocess.Popen) -> None:
    """Send SIGKILL to the child `process` and all its descendants, and wait for it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Cluster:
    """A context manager that starts a head node without CPUs, and kills all nodes on exit.

    Args:
        has_job_server: Whether the head also runs Ray's job server, on the port `dashboard_port`.
    """

    def __init__(self, *, has_job_server: bool = False) -> None:
        self.address = f"127.0.0.1:{find_free_port()}"
        self.dashboard_port = find_free_port()
        self.environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        """The environment variables that a client needs."""
        self._directory = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        self._nodes: list[subprocess.Popen] = []
        self._has_job_server = has_job_server

    def __enter__(self) -> "Cluster":
        # Ray's dashboard queries cloud metadata addresses unless this file exists in its HOME.
        (self._directory / "ray_bootstrap_config.yaml").write_text("{}")
        flags = [
            "--head",
            f"--port={self.address.rpartition(':')[2]}",
            "--num-cpus=0",
            f"--temp-dir={self._directory}",
            f"--include-dashboard={self._has_job_server}",
        ]
        if self._has_job_server:
            flags.append(f"--dashboard-port={self.dashboard_port}")
        try:
            self.add_node(*flags)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self._nodes:
            kill_process_tree(node)
        shutil.rmtree(self._directory, ignore_errors=True)

    def add_node(self, *flags: str) -> subprocess.Popen:
        """Start a node with these `flags` of `ray start`, wait until it has joined, and return its process."""
        is_head = "--head" in flags
        command = [sys.executable, __file__, "jobs" if self._has_job_server and is_head else "bare", *flags]
        if not is_head:
            command.append(f"--address={self.address}")
        command += [
            "--node-ip-address=127.0.0.1",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--block",
            f"--dashboard-agent-listen-port={find_free_port()}",
            f"--object-store-memory={_OBJECT_STORE_BYTES}",
        ]
        log_path = self._directory / f"node-{len(self._nodes)}.log"
        with log_path.open("w") as log_file:
            node = subprocess.Popen(
                command, env=self._create_node_environment(), stdout=log_file, stderr=log_file, start_new_session=True
            )
        self._nodes.append(node)
        deadline = time.monotonic() + NODE_START_TIMEOUT_SECONDS
        while "Ray runtime started" not in log_path.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the node with flags {flags} did not start: {log_path.read_text()[-2000:]}")
            time.sleep(0.1)
        return node

    def list_workers(self) -> list[tuple[subprocess.Popen, psutil.Process]]:
        """Return a (node, worker) pair for each process that runs trials."""
        workers = []
        for node in self._nodes:
            if node.poll() is not None:
                continue
            for process in psutil.Process(node.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith(_WORKER_TITLE_PREFIXES):
                        workers.append((node, process))
        return workers

    def _create_node_environment(self) -> dict[str, str]:
        return {
            **os.environ,
            **self.environment,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_worker_prestart": "0",
            "HOME": str(self._directory),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
        }


if __name__ == "__main__":
    from ray.scripts import scripts

    from sweepyard.trainables.utils.ray_private_api import confine_local_node

    # The variable that binds Ray to loopback also makes `ray start` refuse a second node.
    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    with confine_local_node() if sys.argv[1] == "bare" else contextlib.nullcontext():
        scripts.cli(["start", *sys.argv[2:]])
