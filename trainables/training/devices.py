"""Configuring torch for a trial's CPU and GPU allocation, precision and compilation."""

import contextlib
import ctypes
import platform
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from sweepyard.trainables.api import Precision

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MALLOC_THRESHOLD_BYTES = 2**30


def configure_device(thread_count: int, gpu_fraction: float = 0) -> torch.device:
    """Configure this process for training, and return the device to use.

    Args:
        thread_count: The size of the thread pools of torch and the BLAS libraries.
        gpu_fraction: The fraction of the GPU's memory that the process may allocate. 0 selects the CPU.
    """
    threadpool_limits(thread_count)
    torch.set_num_threads(thread_count)
    _disable_heap_trimming()
    if not gpu_fraction or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_per_process_memory_fraction(min(float(gpu_fraction), 1.0))
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda")


def _disable_heap_trimming() -> None:
    """Stop glibc from returning freed activations to the kernel, which causes page faults in the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MALLOC_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MALLOC_THRESHOLD_BYTES)


def create_autocast_context(precision: Precision, device: torch.device) -> torch.autocast:
    """Return an autocast context for `precision`. `auto` selects bfloat16 if `device` supports it natively."""
    if precision != "auto":
        enabled = precision == "bfloat16"
    elif device.type == "cuda":
        enabled = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        enabled = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Keep cuDNN from rounding float32 convolutions to TF32, as it does by default."""
    was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed


@cache
def _create_compiled_caller(class_name: str) -> Callable[..., Any]:
    def call_network(network: Any, *inputs: Any) -> Any:
        return network(*inputs)

    # The recompilation limit of torch applies to each code object, so each network class gets its own.
    call_network.__code__ = call_network.__code__.replace(co_name=f"call_{class_name}")
    return torch.compile(call_network, dynamic=False)


def compile_network(network: Any) -> Callable[..., Any]:
    """Return a compiled form of `network`. A worker reuses the compiled code for later networks of the same class."""
    return partial(_create_compiled_caller(type(network).__name__), network)
