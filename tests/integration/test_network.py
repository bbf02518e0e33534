"""What a local run must not do. Outbound calls are intercepted before they are made."""

import ipaddress
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from servers import fetch_url
from support import WALK, read_training_log, start_command, wait_until


def list_guard_lines(environment, word):
    return [line for line in Path(environment["GUARD_LOG"]).read_text().splitlines() if line.startswith(word)]


def assert_loopback_only(process):
    processes = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    sockets = [entry for member in processes for entry in member.net_connections("inet")]
    assert any(entry.status == psutil.CONN_LISTEN for entry in sockets)
    for end in (end for entry in sockets for end in (entry.laddr, entry.raddr) if end):
        address = ipaddress.ip_address(end.ip)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, end
    return processes


def test_guard_intercepts_an_outbound_call(guarded):
    code = "import sys; sys.audit('socket.getaddrinfo', 'name.invalid', 80, 0, 0, 0)"  # The event alone, no call.
    assert subprocess.run([sys.executable, "-c", code], env=guarded, capture_output=True).returncode == 1
    assert len(list_guard_lines(guarded, "refused")) == 1


@pytest.mark.slow
def test_sweep_and_its_ui_stay_on_loopback_and_out_of_the_users_home(guarded, tmp_path):
    sweep = start_command("run", WALK, "name=s", "epochs=8", "config.pause=1", env=guarded)
    try:
        wait_until(read_training_log)
        processes = assert_loopback_only(sweep)
        (server,) = (member for member in processes if member.name() == "gcs_server")
        assert server.environ()["RAY_AUTH_MODE"] == "token"
        assert server.environ()["HOME"] == guarded["HOME"]
        token = server.environ()["RAY_AUTH_TOKEN"]
        assert len(token) == 64
        assert not any(token in " ".join(member.cmdline()) for member in processes)
        port = next(entry.laddr.port for entry in server.net_connections("inet") if entry.status == psutil.CONN_LISTEN)
        query_code = f"import ray; ray._raylet.GcsClient(address='127.0.0.1:{port}').internal_kv_keys(b'', None, 5)"
        query_result = subprocess.run(
            [sys.executable, "-c", query_code], env=guarded, capture_output=True, text=True, timeout=120
        )
        assert query_result.returncode
        assert "authenticat" in query_result.stderr.lower()
    finally:
        sweep.communicate(timeout=200)
    assert sweep.returncode == 0
    guarded_commands = " ".join(list_guard_lines(guarded, "guarding"))
    assert "default_worker.py" in guarded_commands
    assert "sync_process" in guarded_commands
    assert "dashboard.py" not in guarded_commands

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ui = start_command("ui", "--port", str(port), env=guarded, stderr=subprocess.DEVNULL)
    try:
        address = ui.stdout.readline().strip()
        assert address == f"http://127.0.0.1:{port}"
        wait_until(lambda: fetch_url(f"{address}/health"))
        entry = json.loads(fetch_url(f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=s"))
        assert entry["experiment"]["name"] == "s"
        assert fetch_url(f"{address}/ajax-api/3.0/mlflow/ui-telemetry")
        processes = assert_loopback_only(ui)
    finally:
        os.killpg(ui.pid, 2)
        ui.communicate(timeout=60)
    assert list_guard_lines(guarded, "refused") == []
    assert list((tmp_path / "user").iterdir()) == []
