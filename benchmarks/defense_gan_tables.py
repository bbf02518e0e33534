"""Regenerate the white-box and black-box tables of docs/defense-gan.md on MNIST.

Sweeps train the stages and tune each search on validation images. The test set is then used once. Completed work is
cached in $SWEEPYARD_HOME, so the command can be interrupted and run again.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from scipy.stats import binomtest

from sweepyard import analysis, search
from sweepyard.search.eventlog import resolve_storage_root
from sweepyard.trainables.methods.defense_gan.attack_set import AttackSet, create_attack_set, predict_labels
from sweepyard.trainables.methods.defense_gan.data import load_device_images
from sweepyard.trainables.methods.defense_gan.evaluation import (
    compute_accuracy_by_epsilon,
    compute_bpda_accuracy,
    compute_defended_metrics,
    compute_true_fraction,
    compute_undefended_metrics,
)
from sweepyard.trainables.methods.defense_gan.latent_search import project_images
from sweepyard.trainables.methods.defense_gan.options import FgsmOptions
from sweepyard.trainables.methods.defense_gan.search_trainer import SearchTrainer
from sweepyard.trainables.storage.atomic import write_atomically
from sweepyard.trainables.training.devices import configure_device

UNDERTRAINED_CLASSIFIER = "A-96"
"""A, stopped at the accuracy of the published classifier, since the recovery rate depends on its errors."""

PUBLISHED_RECOVERY_RATES = {  # Recovery rates in %, by the defended and the attacked classifier.
    ("A", "A"): {"gd": 90, "memetic": 80, "ga-gd": 75, "ga": 57},
    (UNDERTRAINED_CLASSIFIER, UNDERTRAINED_CLASSIFIER): {"gd": 90, "memetic": 80, "ga-gd": 75, "ga": 57},
    ("B", "B"): {"gd": 85, "memetic": 86.3, "ga-gd": 77.3, "ga": 53.7},
    ("C", "C"): {"gd": 84, "memetic": 78.7, "ga-gd": 73.3, "ga": 57.3},
    ("C", "A"): {"none": 30.3, "gd": 81.7, "memetic": 78.7, "ga-gd": 71, "ga": 61.7},
}
ALGORITHMS = ("gd", "memetic", "ga-gd", "ga", "cma-es", "random")
EPOCHS = 16
FOOLED_COUNT = 100
ACCURACY_TOLERANCE = 0.03


def run_or_resume_sweep(name: str, arguments: argparse.Namespace, **settings: object) -> None:
    resource_settings = {"concurrency": arguments.concurrency, "resources": {"cpu": 1}}
    if (resolve_storage_root() / name).exists():
        search.resume(name, **resource_settings)
        return
    print(f"sweeping {name}", file=sys.stderr)
    common_settings = {
        "config.fgsm.images": 25,
        "config.fgsm.fooled": 0,
        "data": {"name": "mnist", "root": arguments.data},
    }
    search.run("defense-gan", common_settings | settings, name=name, **resource_settings)


def tune_search(algorithm: str, arguments: argparse.Namespace) -> SearchTrainer:
    """Tune `algorithm`. Of the completed trials near the best accuracy, restore the one with the lowest error."""
    name = f"tables-{algorithm}"
    settings = {"config.algorithm": algorithm, "objectives": ["reconstruction_error", "defended_accuracy"]}
    run_or_resume_sweep(name, arguments, trials=1 if algorithm == "random" else arguments.trials, grace=3, **settings)
    final_results = analysis.curves(name).query(f"epoch == {EPOCHS}")
    accurate_results = final_results[
        final_results["defended_accuracy"] >= final_results["defended_accuracy"].max() - ACCURACY_TOLERANCE
    ]
    return search.restore(
        name, int(accurate_results.sort_values("reconstruction_error")["trial"].iloc[0]), device=arguments.device
    )


def load_or_compute(name: str, compute_metrics: Callable[[], dict]) -> dict:
    """Return the cached metrics called `name`, computing and storing them on a cache miss."""
    path = resolve_storage_root() / "tables-stages" / "test" / f"{name}.json"
    if not path.exists():
        print(f"scoring {name}", file=sys.stderr)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(compute_metrics()))
    return json.loads(path.read_text())


def format_percentage(rate: float, count: int | None = None) -> str:
    """Format `rate` in percent, with its 95% Wilson interval if the sample size `count` is provided."""
    if count is None:
        return f"{100 * rate:.1f}"
    low, high = binomtest(round(rate * count), count).proportion_ci(method="wilson")
    return f"{100 * rate:.1f} ({100 * low:.0f}–{100 * high:.0f})"  # noqa: RUF001


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that holds MNIST/")
    parser.add_argument("--trials", type=int, default=8, help="number of tuning trials for each search")
    parser.add_argument("--images", type=int, default=100, help="size of the unfiltered test sample")
    parser.add_argument("--bpda", type=int, nargs=3, default=[40, 10, 2], metavar=("IMAGES", "STEPS", "DRAWS"))
    parser.add_argument("--concurrency", type=int)
    arguments = parser.parse_args()
    arguments.data = str(Path(arguments.data).resolve())
    arguments.device = configure_device(torch.get_num_threads(), gpu_fraction=1).type

    space = {"classifier.architecture": {"grid": ["A", "B", "C"]}}
    run_or_resume_sweep("tables-stages", arguments, space=space, searcher="grid", epochs=1)
    classifiers = {
        name: search.restore("tables-stages", trial, device=arguments.device).classifier
        for trial, name in enumerate("ABC")
    }
    undertrained_options = {"optimizer": "sgd", "lr": 0.01, "schedule": "constant", "shift": 0, "epochs": 2}
    run_or_resume_sweep("tables-brief", arguments, config={"classifier": undertrained_options}, trials=1, epochs=1)
    classifiers[UNDERTRAINED_CLASSIFIER] = search.restore("tables-brief", device=arguments.device).classifier
    search_trainers = {algorithm: tune_search(algorithm, arguments) for algorithm in ALGORITHMS}

    test_set = load_device_images(search_trainers["gd"].context.data.test(), torch.device(arguments.device))
    ((images, labels),) = test_set.iterate_batches(len(test_set))
    options = FgsmOptions(images=arguments.images, fooled=FOOLED_COUNT)
    epsilons = options.epsilons
    # Only the attack on A needs a full unfiltered sample; the others provide only the recovery rate.
    attack_sets = {
        name: create_attack_set(model, test_set, options if name == "A" else options.model_copy(update={"images": 1}))
        for name, model in classifiers.items()
    }

    def compute_metrics(algorithm: str, attack_set: AttackSet) -> dict:
        """Project `attack_set` once, and score every classifier on the projections."""
        projections = attack_set.images
        if algorithm != "none":
            projections = project_images(
                search_trainers[algorithm].generator,
                projections,
                search_trainers[algorithm].options,
                epochs=EPOCHS,
                seed=1,
            )
        return {
            name: compute_defended_metrics(model, attack_set, projections, epsilons)
            for name, model in classifiers.items()
        }

    def get_metrics(pair: tuple[str, str], algorithm: str) -> dict:
        key = f"{algorithm}-on-{pair[1]}-{arguments.images}"
        return load_or_compute(key, lambda: compute_metrics(algorithm, attack_sets[pair[1]]))[pair[0]]

    def format_epsilon_cells(metrics: dict, name: str) -> list[str]:
        return [format_percentage(metrics[f"{name}.eps{epsilon:g}"]) for epsilon in epsilons]

    epsilon_headings = [f"ε {epsilon:g}" for epsilon in epsilons]
    rows = []
    for name, model in classifiers.items():
        test_metrics = compute_undefended_metrics(
            model, create_attack_set(model, test_set, FgsmOptions(images=len(test_set), fooled=0)), epsilons
        )
        rows.append(
            [
                name,
                f"{100 * compute_true_fraction(predict_labels(model, images) == labels):.2f}",
                *format_epsilon_cells(test_metrics, "undefended_accuracy"),
            ]
        )
    print_table(["Classifier", "Clean", *epsilon_headings], rows)

    rows = []
    for pair, published in PUBLISHED_RECOVERY_RATES.items():
        for algorithm in ALGORITHMS if pair == ("A", "A") else published:
            metrics = get_metrics(pair, algorithm)
            count = int(attack_sets[pair[1]].fooled.sum())
            total_cell = format_percentage(metrics["recovery_rate"], count)
            rows.append(
                [
                    *pair,
                    algorithm,
                    *format_epsilon_cells(metrics, "recovery_rate"),
                    total_cell,
                    published.get(algorithm, ""),
                ]
            )
    # The loss that the projection alone causes: the same rows, with the clean images.
    fooled_set = AttackSet(*(column[attack_sets["A"].fooled] for column in vars(attack_sets["A"]).values()))
    clean_images = images[torch.cdist(fooled_set.images.flatten(1), images.flatten(1), p=torch.inf).argmin(1)]

    def compute_clean_recovery_rate() -> dict:
        projections = project_images(
            search_trainers["gd"].generator, clean_images, search_trainers["gd"].options, epochs=EPOCHS, seed=1
        )
        is_correct = predict_labels(classifiers["A"], projections) == fooled_set.labels
        return compute_accuracy_by_epsilon("recovery_rate", is_correct, fooled_set.fooled, fooled_set, epsilons)

    metrics = load_or_compute("originals", compute_clean_recovery_rate)
    total_cell = format_percentage(metrics["recovery_rate"], len(clean_images))
    rows.append(["A", "not attacked", "gd", *format_epsilon_cells(metrics, "recovery_rate"), total_cell, ""])
    print_table(["Defended", "Attacked", "Search", *epsilon_headings, "Recovery rate", "Published"], rows)

    rows = []
    for pair, threat in ((("A", "A"), "white-box, A"), (("C", "A"), "black-box, C")):
        for algorithm in ("none", *ALGORITHMS):
            metrics = get_metrics(pair, algorithm)
            error = f"{metrics['reconstruction_error']:.4f}" if algorithm != "none" else ""
            rows.append(
                [
                    threat,
                    algorithm,
                    format_percentage(metrics["clean_accuracy"]),
                    *format_epsilon_cells(metrics, "defended_accuracy"),
                    error,
                ]
            )
    print_table(["Threat", "Search", "Clean", *epsilon_headings, "Reconstruction error"], rows)

    count, step_count, eot_sample_count = arguments.bpda
    search_trainer = search_trainers["gd"]

    def purify_images(batch: torch.Tensor) -> torch.Tensor:
        return project_images(
            search_trainer.generator, batch, search_trainer.options, epochs=EPOCHS, seed=int(torch.randint(2**62, ()))
        )

    rows = []
    for epsilon in (0.15, 0.3):
        torch.manual_seed(0)
        result = load_or_compute(
            f"bpda-{epsilon}-{count}-{step_count}-{eot_sample_count}",
            lambda epsilon=epsilon: {
                "": compute_bpda_accuracy(
                    classifiers["A"],
                    purify_images,
                    images[:count],
                    labels[:count],
                    epsilon,
                    step_count,
                    eot_sample_count,
                )
            },
        )
        rows.append([epsilon, count, step_count, eot_sample_count, format_percentage(result[""], count)])
    print_table(["ε", "Images", "Steps", "Draws", "Accuracy of A with gd under BPDA"], rows)

    rows = []
    for algorithm, search_trainer in search_trainers.items():
        search_space = search.dry_run("defense-gan", config={"algorithm": algorithm}).space
        settings = ", ".join(f"{name} {getattr(search_trainer.options, name):.3g}" for name in search_space)
        rows.append([algorithm, settings])
    print_table(["Search", "Tuned settings"], rows)


if __name__ == "__main__":
    main()
