"""Measure the memory that the tamper detector's inputs need for a number of generated images."""

import argparse
import multiprocessing
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from stages.tamper_stages import DATA, prepare_inputs

from sweepyard.trainables.methods.tamper.inputs import DetectorInputs
from sweepyard.trainables.methods.tamper.samples import SampleIndex


def measure_peak_memory(function: Callable[..., object], *arguments: object) -> float:
    """Return the peak resident memory, in GB, of a new process that calls `function`. Mapped files are included."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()
        return pool.submit(resource.getrusage, resource.RUSAGE_SELF).result().ru_maxrss * 1024 / 1e9


def read_all_batches(directory: Path) -> None:
    inputs = DetectorInputs(SampleIndex(directory, DATA), directory, None, torch.device("cpu"))
    for rows in torch.randperm(len(inputs.pixels)).split(32):
        inputs.load_batch(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        print(f"{row_count} rows; the original's float64 array has {row_count * 128 * 128 * 3 * 8 / 1e9:.2f} GB")
        validation_count = row_count // 10
        training_count = row_count - validation_count
        preparation_peak = measure_peak_memory(prepare_inputs, directory, training_count, validation_count)
        print(f"  peak while preparing  {preparation_peak:.2f} GB")
        print(f"  shared arrays         {sum(path.stat().st_size for path in directory.glob('*.npy')) / 1e9:.2f} GB")
        reading_peak = measure_peak_memory(read_all_batches, directory)
        print(f"  peak reading them all {reading_peak:.2f} GB, with the arrays and torch")


if __name__ == "__main__":
    main()
