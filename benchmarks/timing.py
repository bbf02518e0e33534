"""Timing rivals side by side, in turns, so that a busy moment of the machine hits them alike."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping

import torch


def machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{platform.machine()}, {os.cpu_count()} cores"
    return f"{name}; {torch.get_num_threads()} threads; Python {platform.python_version()}; torch {torch.__version__}"


def race(rivals: Mapping[str, Callable[[], object]], rounds: int, device: torch.device) -> dict[str, float]:
    """The median seconds of each, after one untimed call."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, call in rivals.items():
            started = time.perf_counter()
            call()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


def print_speeds(seconds: Mapping[str, float], unit: str) -> None:
    """The first entry is the baseline."""
    baseline = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"  {name:<34}{value * 1000:>10.3f} ms {unit}{baseline / value:>8.2f}x")
