"""Score a trial of a tamper sweep and the image-blind baseline on test images. Run it once, after all tuning.

The bootstrap interval resamples host images, since crops of one image are not independent.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from sweepyard import search
from sweepyard.trainables.methods.tamper.detections import Detections, compute_average_precision, match_detections
from sweepyard.trainables.methods.tamper.evaluation import compute_blind_metrics, evaluate_detector
from sweepyard.trainables.methods.tamper.inputs import DetectorInputs, write_images, write_residuals
from sweepyard.trainables.methods.tamper.labels import TAMPERED, Sample
from sweepyard.trainables.methods.tamper.samples import SampleIndex, write_samples
from sweepyard.trainables.training.devices import configure_device


def compute_bootstrap_interval(detections: list[Detections], samples: list[Sample]) -> list[float]:
    matches_by_host = defaultdict(list)
    for image_detections, sample in zip(detections, samples, strict=True):
        matches_by_host[sample.sources[0]].append(
            (match_detections(image_detections, sample, TAMPERED), sample.classes.count(TAMPERED))
        )
    groups = list(matches_by_host.values())
    rng = np.random.default_rng(0)
    ap_values = []
    for _ in range(1000):
        resample = [pair for index in rng.integers(len(groups), size=len(groups)) for pair in groups[index]]
        ap_values.append(
            compute_average_precision([matches for matches, _ in resample], sum(count for _, count in resample))
        )
    return np.percentile(ap_values, [2.5, 97.5]).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    parser.add_argument("--trial", type=int, help="default: the best trial")
    arguments = parser.parse_args()
    device = configure_device(torch.get_num_threads(), gpu_fraction=1)
    trainer = search.restore(arguments.sweep, arguments.trial, device=device.type)
    data = trainer.context.data
    upstream = trainer.context.upstream
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        size = upstream["images"].options.size
        write_samples(directory, data, upstream["samples"].options, ["test"])
        samples = SampleIndex(directory, data)
        write_images(directory, samples, size)
        write_residuals(directory, samples, size)
        inputs = DetectorInputs(samples, directory, directory, device)
        metrics, detections = evaluate_detector(trainer.model, inputs, "test")
        metrics |= compute_blind_metrics(trainer.inputs, inputs, "test")
    metadata = {
        "images": len(samples.entries),
        "noise": trainer.options.noise,
        "tampered_ap_95": compute_bootstrap_interval(detections, samples.entries),
    }
    print(json.dumps(vars(arguments) | metadata | metrics, indent=2))


if __name__ == "__main__":
    main()
