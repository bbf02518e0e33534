"""Cama: conditional adversarial camera model anonymization (Andrews, Zhang and Griffin, ECCV 2020 Workshops)."""

from typing import Any

from sweepyard.spaces.presets import get_builtin_presets_path
from sweepyard.trainables.api import Method, Metric, Options, Stage

from .options import (
    ClassifierOptions,
    CropsOptions,
    EstimatorOptions,
    ExaminerEstimatorOptions,
    ExaminerOptions,
    GanOptions,
    JudgeOptions,
    LowOptions,
)


def _create_preprocessing_stage(name: str, summary: str, class_name: str) -> Stage:
    return Stage(
        name=name,
        summary=summary,
        options=Options,
        trainer=f"{__name__}.preparers:{class_name}",
        needs=("crops",),
        prepares=True,
        seeded=False,
        metrics={},
    )


def _create_estimator_stage(
    name: str, summary: str, options: type[Options], target_stage: str, **stage_arguments: Any
) -> Stage:
    return Stage(
        name=name,
        summary=summary,
        options=options,
        trainer=f"{__name__}.estimator_trainer:EstimatorTrainer",
        needs=("crops", target_stage),
        objectives=("rmse",),
        metrics={
            "rmse": Metric("min", "error of the estimated PRNU of a whole crop, averaged by class"),
            "zero_rmse": Metric("min", "the same for an estimate of 0"),
            "train_loss": Metric("min", "mean squared error of the epoch"),
        },
        epochs=90,
        **stage_arguments,
    )


def _create_classifier_stage(
    name: str, summary: str, options: type[ClassifierOptions], **stage_arguments: Any
) -> Stage:
    return Stage(
        name=name,
        summary=summary,
        options=options,
        trainer=f"{__name__}.classifier_trainer:ClassifierTrainer",
        needs=("crops", options.estimator_stage),
        objectives=("accuracy",),
        metrics={
            "accuracy": Metric("max", "on whole crops, averaged by class"),
            "val_loss": Metric("min", "cross-entropy on whole crops"),
            "train_loss": Metric("min", "mean cross-entropy of the epoch"),
        },
        epochs=90,
        **stage_arguments,
    )


METHOD = Method(
    name="cama",
    summary="Cama: modify an image so that a forensic classifier attributes it to another camera model",
    datasets=("simulated", "dresden", "folders", "exif"),
    open_data=f"{__name__}.data:open_data",
    presets=get_builtin_presets_path("cama"),
    stages=(
        Stage(
            name="crops",
            summary="splits the images by device and crops their centers, or renders them with simulated cameras",
            options=CropsOptions,
            trainer=f"{__name__}.preparers:CropPreparer",
            seeded=False,
            metrics={"photos": Metric("max", "crops in all splits"), "models": Metric("max", "target camera models")},
        ),
        _create_preprocessing_stage(
            "prnu", "extracts the PRNU with its linear pattern from the adversary's crops", "PrnuPreparer"
        ),
        _create_preprocessing_stage(
            "examiner_prnu", "extracts the PRNU from the examiner's crops", "ExaminerPrnuPreparer"
        ),
        _create_preprocessing_stage("remosaics", "remosaics the adversary's crops", "RemosaicPreparer"),
        _create_estimator_stage(
            "estimator", "trains a differentiable approximation of PRNU extraction", EstimatorOptions, "prnu"
        ),
        _create_classifier_stage("high", "trains the high-frequency evaluator of the GAN's loss", ClassifierOptions),
        _create_classifier_stage("low", "trains the low-frequency evaluator of the GAN's loss", LowOptions),
        _create_estimator_stage(
            "judge_estimator", "trains the judge's own estimator", EstimatorOptions, "prnu", judges="search"
        ),
        _create_classifier_stage(
            "judge", "trains the classifier that scores the search", JudgeOptions, judges="search"
        ),
        _create_estimator_stage(
            "examiner_estimator",
            "trains the examiner's own estimator",
            ExaminerEstimatorOptions,
            "examiner_prnu",
            judges="audit",
        ),
        _create_classifier_stage(
            "examiner", "trains the audit's classifiers, on other devices", ExaminerOptions, judges="audit"
        ),
        Stage(
            name="gan",
            summary="trains the generator",
            options=GanOptions,
            trainer=f"{__name__}.gan_trainer:GanTrainer",
            applier=f"{__name__}.inference:Anonymizer",
            needs=("crops", "remosaics", "estimator", "high", "low", "judge", "examiner"),
            objectives=("targeted_success", "psnr"),
            metrics={
                "targeted_success": Metric("max", "8-bit outputs classified as the target, averaged by target"),
                "psnr": Metric("max", "in dB, of an 8-bit output against its original, averaged by target"),
                "untargeted_success": Metric("max", "misclassified outputs, averaged by source"),
                "clean_accuracy": Metric("max", "the judge's accuracy on the originals"),
                "train_loss": Metric("min", "the generator's loss; not comparable between trials"),
                "train_pixel_loss": Metric("min", "the generator's distance to the original"),
                "train_high_loss": Metric("min", "cross-entropy under the high-frequency evaluator"),
                "train_low_loss": Metric("min", "cross-entropy under the low-frequency evaluator"),
                "train_adversarial_loss": Metric("min", "the generator's adversarial loss"),
                "train_discriminator_loss": Metric("min", "the discriminator's loss"),
            },
            epochs=200,
        ),
    ),
)
