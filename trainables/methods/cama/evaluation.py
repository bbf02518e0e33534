"""Evaluation of a generator on whole crops. Outputs are first rounded to 8 bits, as a file would store them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from sweepyard.trainables.api import Metrics
from sweepyard.trainables.training.devices import disable_tf32
from sweepyard.trainables.training.modules import to_float_images, to_uint8_images

from .crops import CropDataset, compute_macro_average
from .demosaic import remosaic_images
from .distortion import DistortionMeasure, compute_psnr
from .networks.classifiers import ClassifierEnsemble
from .networks.image_to_image import Generator
from .simulator import apply_jpeg_compression

_METRIC_PREFIXES = {"output": "", "jpeg": "jpeg_", "original": "untouched_", "remosaic": "remosaiced_"}
"""The prefix of the success rates of each version of an image."""


@dataclass(frozen=True)
class GeneratorAttack:
    """A frozen generator with its data and its preprocessing."""

    generator: Generator
    crops: CropDataset
    uses_remosaic: bool

    def generate_outputs(self, originals: Tensor, labels: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each target, the mask of the `originals` of other camera models, and their rounded outputs."""
        inputs = remosaic_images(originals) if self.uses_remosaic else originals
        for target in range(len(self.crops.models)):
            mask = labels != target
            if mask.any():
                outputs = self.generator(inputs[mask], torch.full_like(labels[mask], target, device=inputs.device))
                yield target, mask, outputs.round_()


def collect_outcomes(
    attack: GeneratorAttack,
    ensemble: ClassifierEnsemble,
    rows: Tensor,
    measures: Mapping[str, DistortionMeasure],
    jpeg_quality: int | None = None,
) -> dict[str, Tensor]:
    """Attack the crops at `rows` one batch at a time, and classify the results.

    Returns:
        Columns with one entry per pair of image and target: the `source` and `target` labels, the values of
        `measures`, and every member's predictions for the `original` and the `output`. With `jpeg_quality`, also
        their predictions for the `remosaic` of the original and the `jpeg` version of the output.
    """
    columns = defaultdict(list)

    def predict_labels(images: Tensor) -> Tensor:
        return ensemble(images).argmax(2).T.cpu()

    with torch.no_grad(), disable_tf32():
        for batch in attack.crops.split_into_batches(rows):
            originals = attack.crops.load_images(batch)
            labels = attack.crops.labels[batch]
            baselines = {"original": predict_labels(originals)}
            if jpeg_quality:
                baselines["remosaic"] = predict_labels(remosaic_images(originals).round_())
            for target, mask, outputs in attack.generate_outputs(originals, labels):
                columns["source"].append(labels[mask])
                columns["target"].append(torch.full_like(labels[mask], target))
                columns["output"].append(predict_labels(outputs))
                for name, predictions in baselines.items():
                    columns[name].append(predictions[mask])
                for name, measure in measures.items():
                    columns[name].append(measure(outputs, originals[mask]).cpu())
                if jpeg_quality:
                    columns["jpeg"].append(predict_labels(_compress_outputs(outputs, jpeg_quality)))
    return {name: torch.cat(chunks) for name, chunks in columns.items()}


def _compress_outputs(outputs: Tensor, quality: int) -> Tensor:
    pixels = apply_jpeg_compression(to_uint8_images(outputs).cpu().numpy(), quality=quality, subsampling="4:4:4")
    return to_float_images(torch.from_numpy(pixels).to(outputs.device))


def compute_success_rates(outcomes: Mapping[str, Tensor], member_index: int, class_count: int) -> Metrics:
    """Return the attack's success rates against one member of an ensemble with `class_count` classes.

    Untargeted success and clean accuracy are undefined, and omitted, if a source is not among those classes.
    """
    sources = outcomes["source"]
    targets = outcomes["target"]
    has_known_sources = sources.max() < class_count
    rates = {}
    for version, prefix in _METRIC_PREFIXES.items():
        if version in outcomes:
            predictions = outcomes[version][:, member_index]
            rates[f"{prefix}targeted_success"] = compute_macro_average(predictions == targets, targets)
            if has_known_sources:
                rates[f"{prefix}untargeted_success"] = compute_macro_average(predictions != sources, sources)
    if has_known_sources:
        rates["clean_accuracy"] = 1 - rates["untouched_untargeted_success"]
    return rates


def compute_validation_metrics(attack: GeneratorAttack, judge: ClassifierEnsemble) -> Metrics:
    """Evaluate `attack` on the adversary's validation split. Its metrics are NaN if an output is not finite."""
    outcomes = collect_outcomes(attack, judge, attack.crops.get_rows("adversary", "validation"), {"psnr": compute_psnr})
    rates = compute_success_rates(outcomes, 0, len(judge.models))
    metrics = {
        "targeted_success": rates["targeted_success"],
        "untargeted_success": rates["untargeted_success"],
        "psnr": compute_macro_average(outcomes["psnr"], outcomes["target"]),
    }
    if not outcomes["psnr"].isfinite().all():
        metrics = dict.fromkeys(metrics, math.nan)
    return metrics | {"clean_accuracy": rates["clean_accuracy"]}
