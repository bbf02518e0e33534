"""Each stage of each method against a baseline of the original's shape, on a GPU if there is one. It needs no Ray.

The sides take turns, each in a process of its own, since sweepyard tunes the memory allocator. The share of the ceiling
is our rate in convolutions and matrix products, over that of a large matrix product at the same precision.
On a GPU, a second table gives the fraction of each call's duration in which a kernel or a copy is running.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import tempfile
import traceback
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import torch
from stages import DEVICE, Call
from timing import machine, race
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from sweepyard.trainables.hardware import claim, full_precision, mixed_precision

MODULES = ("pni_stages", "defense_gan_stages", "tamper_stages", "cama_stages", "face_stages")
WORK = {name: build for module in MODULES for name, build in importlib.import_module(f"stages.{module}").WORK.items()}
EXACT = ("pni-scoring", "cama-preprocessing")
"""These compute in float32, without TF32, whatever the precision."""

_built: dict[str, tuple[Call, tempfile.TemporaryDirectory]] = {}


def build(name: str, side: str, threads: int) -> None:
    torch.set_num_threads(threads) if side == "baseline" else claim(threads, gpu_share=1)
    _built.clear()
    scratch = tempfile.TemporaryDirectory()
    _built["work"] = WORK[name](side, Path(scratch.name)), scratch


def call() -> None:
    _built["work"][0]()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


class Counter(TorchDispatchMode):
    """PyTorch's `FlopCounterMode` hooks modules in a way that fails on an attack's gradient."""

    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def operations() -> int:
    with Counter() as counter:
        call()
    return counter.total


def profile_device_activity() -> tuple[float, int]:
    """The total seconds and the number of the kernels and copies of one call, after a warm-up call."""
    call()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
    events = [
        event for event in profiler.events() if event.device_type == DeviceType.CUDA and not event.is_user_annotation
    ]
    return sum(event.device_time for event in events) / 1e6, len(events)


@cache
def ceiling(precision: str, allow_tf32: bool = True) -> float:
    """The better of a matrix product and a convolution. On a CPU these use two libraries, which can differ by half."""
    side = 8192 if DEVICE.type == "cuda" else 2048
    with mixed_precision(precision, DEVICE):
        matrix = torch.randn(side, side, device=DEVICE) @ torch.eye(side, device=DEVICE)
    images = matrix.view(-1, 32, 32, 256).permute(0, 3, 1, 2)
    kernel = matrix.flatten()[: 256 * 9 * 256].view(256, 3, 3, 256).permute(0, 3, 1, 2)
    ways = {"product": partial(matrix.matmul, matrix), "convolution": partial(torch.conv2d, images, kernel)}
    counts = {"product": 2 * side**3, "convolution": 2 * len(images) * 30 * 30 * kernel.numel()}
    with contextlib.nullcontext() if allow_tf32 else full_precision():
        return max(counts[name] / took for name, took in race(ways, 5, DEVICE).items())


def build_on_all_sides(name: str, pools: Mapping[str, ProcessPoolExecutor], threads: int) -> None:
    for future in [pool.submit(build, name, side, threads) for side, pool in pools.items()]:
        future.result()


def time_stage(name: str, pools: Mapping[str, ProcessPoolExecutor], rounds: int) -> dict[str, float]:
    """Print the row of a stage that is built in `pools`. Returns the median seconds of each side."""
    calls = {side: lambda pool=pool: pool.submit(call).result() for side, pool in pools.items()}
    seconds = race(calls, rounds, torch.device("cpu"))
    precisions = [side for side in pools if side != "baseline"]
    operation_count = pools[precisions[0]].submit(operations).result()
    cells = [f"{name:<24} baseline {seconds['baseline'] * 1000:8.1f} ms"]
    for precision in precisions:
        peak_rate = ceiling("float32", allow_tf32=False) if name in EXACT else ceiling(precision)
        fraction = operation_count / seconds[precision] / peak_rate
        speedup = seconds["baseline"] / seconds[precision]
        cells.append(f"{precision} {seconds[precision] * 1000:8.1f} ms {speedup:4.1f}x {fraction:5.1%}")
    print("   ".join(cells), flush=True)
    return seconds


def print_gpu_activity(name: str, pools: Mapping[str, ProcessPoolExecutor], seconds: Mapping[str, float]) -> None:
    cells = [f"{name:<24}"]
    for side, pool in pools.items():
        device_seconds, kernel_count = pool.submit(profile_device_activity).result()
        cells.append(f"{side} busy {device_seconds / seconds[side]:4.0%} {kernel_count:6} kernels")
    print("   ".join(cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"default: all of {', '.join(WORK)}")
    parser.add_argument("--precisions", nargs="+", choices=("auto", "float32"), default=["auto", "float32"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5 if DEVICE.type == "cuda" else 3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    context = multiprocessing.get_context("spawn")
    pools = {side: ProcessPoolExecutor(1, context) for side in ("baseline", *arguments.precisions)}
    peaks = [f"{ceiling(precision) / 1e9:.0f} GFLOP/s at {precision}" for precision in arguments.precisions]
    if DEVICE.type == "cuda":
        peaks.append(f"{ceiling('float32', allow_tf32=False) / 1e9:.0f} GFLOP/s without TF32")
    print(f"{machine(DEVICE)}; the ceiling is {', '.join(peaks)}", flush=True)

    stage_names = arguments.work or list(WORK)
    seconds_by_stage = {}
    for name in stage_names:
        try:
            build_on_all_sides(name, pools, arguments.threads)
            seconds_by_stage[name] = time_stage(name, pools, arguments.rounds)
        except Exception:
            print(f"{name:<24} failed:\n{traceback.format_exc()}", flush=True)
    if DEVICE.type == "cuda":
        # After all timing, because the profiler can leave kernel launches slower in its process.
        tuned_pools = {side: pools[side] for side in arguments.precisions}
        for name, seconds in seconds_by_stage.items():
            build_on_all_sides(name, tuned_pools, arguments.threads)
            print_gpu_activity(name, tuned_pools, seconds)
    return 0 if len(seconds_by_stage) == len(stage_names) else 1


if __name__ == "__main__":
    raise SystemExit(main())
