"""The default search against ASHA with TPE in wall time, pauses included: real sweeps of PNI on MNIST, on one core."""

import argparse
import tempfile

import numpy as np

from sweepyard import search
from sweepyard.search.state.sweep_state import SweepState

CONFIG = {
    "epoch_images": 1536,
    "attack_steps": 3,
    "attack_step_size": 0.5,
    "attack_schedule": "constant",
    "adversarial_weight": 0.5,
    "batch_size": 128,
    "eval_attack": "pgd",
    "warmup_epochs": 0,
    "ramp_epochs": 0,
    "eval_images": 200,
    "eval_batch_size": 200,
    "eval_steps": 5,
    "eval_draws": 1,
    "epsilon": 0.2,
    "schedule": "constant",
    "width": 0.5,
    "optimizer": "sgd",
}
SPACE = {
    "lr": {"loguniform": [1e-5, 10]},
    "momentum": {"uniform": [0, 0.99]},
    "weight_decay": {"loguniform": [1e-6, 1]},
    "alpha": {"loguniform": [0.01, 3]},
    "attack_scale": {"loguniform": [0.1, 3]},
}
SETTINGS_BY_VARIANT = {"ASHA and TPE": {"scheduler": "asha", "searcher": "tpe"}, "default": {}}


def measure_best_scores(data_root: str, seconds: int, **settings: object) -> np.ndarray:
    """Run a sweep for `seconds`, and return the best robust accuracy so far at each second."""
    best_scores = np.zeros(seconds)

    def record_score(sweep: SweepState, event: dict) -> None:
        if event["event"] == "result" and (score := event["metrics"].get("robust_accuracy")):
            elapsed_seconds = int(event["time"] - sweep.starts[0].time)
            best_scores[elapsed_seconds:] = np.maximum(best_scores[elapsed_seconds:], score)

    with tempfile.TemporaryDirectory() as storage_root:
        search.run(
            "pni",
            home=storage_root,
            progress=record_score,
            data={"name": "mnist", "root": data_root},
            config=CONFIG,
            space=SPACE,
            reference=False,
            epochs=27,
            validate_every=3,
            concurrency=1,
            resources={"cpu": 1},
            hours=seconds / 3600,
            **settings,
        )
    return best_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the directory that contains MNIST")
    parser.add_argument("--seconds", type=int, default=150)
    parser.add_argument("--seeds", type=int, default=6)
    arguments = parser.parse_args()
    curves_by_variant = {variant: [] for variant in SETTINGS_BY_VARIANT}
    for seed in range(arguments.seeds):
        for variant, settings in SETTINGS_BY_VARIANT.items():
            curve = measure_best_scores(arguments.root, arguments.seconds, seed=seed, **settings)
            curves_by_variant[variant].append(curve)
    for variant, curves in curves_by_variant.items():
        final_scores = np.array(curves)[:, -1]
        print(f"{variant:<14} final robust accuracy {final_scores.mean():.3f}; by seed {final_scores.round(3)}")
    baseline_curve, default_curve = (np.mean(curves, 0) for curves in curves_by_variant.values())
    if default_curve[-1] >= baseline_curve[-1]:
        seconds_to_match = int(np.argmax(default_curve >= baseline_curve[-1])) + 1
        speedup = arguments.seconds / seconds_to_match
        print(f"the default matches that after {seconds_to_match} of {arguments.seconds} s: {speedup:.1f}x")


if __name__ == "__main__":
    main()
