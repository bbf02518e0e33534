"""Tamper detection with a one-stage R-CNN (Zheng and Zhu, 2022, after RGB-N by Zhou et al., CVPR 2018)."""

from sweepyard.spaces.presets import get_builtin_presets_path
from sweepyard.trainables.api import Method, Metric, Options, Stage

from .options import DetectorOptions, ImagesOptions, SamplesOptions

_BLIND_METRICS = {
    "blind_tampered_ap": Metric("max", "tampered_ap of a predictor that ignores the image"),
    "blind_authentic_ap": Metric("max", "authentic_ap of that predictor"),
    "blind_classification_loss": Metric("min", "classification_loss of that predictor"),
    "blind_regression_loss": Metric("min", "regression_loss of that predictor"),
}

METHOD = Method(
    name="tamper",
    summary="Tamper detection: an R-CNN that detects objects and classifies them as spliced or authentic",
    datasets=("scenes", "coco", "lists"),
    open_data=f"{__name__}.data:open_data",
    presets=get_builtin_presets_path("tamper"),
    stages=(
        Stage(
            name="samples",
            summary="splits the source images and synthesizes splices, or splits the listed images",
            options=SamplesOptions,
            trainer=f"{__name__}.preparers:SamplePreparer",
            seeded=False,
            metrics={
                "train_images": Metric("max", "number of training images"),
                "validation_images": Metric("max", "number of validation images"),
            },
        ),
        Stage(
            name="images",
            summary="decodes and resizes the images, and matches anchors to their boxes",
            options=ImagesOptions,
            trainer=f"{__name__}.preparers:ImagePreparer",
            needs=("samples",),
            prepares=True,
            seeded=False,
            metrics=_BLIND_METRICS,
        ),
        Stage(
            name="residuals",
            summary="applies the SRM filters at full size, for detectors that use noise",
            options=Options,
            trainer=f"{__name__}.preparers:ResidualPreparer",
            needs=("samples", "images"),
            prepares=True,
            seeded=False,
            metrics={},
        ),
        Stage(
            name="detector",
            summary="trains the detector",
            options=DetectorOptions,
            trainer=f"{__name__}.detector_trainer:DetectorTrainer",
            needs=("samples", "images", "residuals"),
            applier=f"{__name__}.inference:DetectionApplier",
            objectives=("tampered_ap",),
            metrics={
                "tampered_ap": Metric("max", "average precision of tampered boxes at IoU 0.5"),
                "authentic_ap": Metric("max", "the same for authentic boxes"),
                "image_auc": Metric("max", "ROC AUC of an image's highest tampered score; 0.5 is chance"),
                "classification_loss": Metric("min", "the published class loss, on validation images"),
                "regression_loss": Metric("min", "the published box loss, on validation images"),
                "train_classification_loss": Metric("min", "the published class loss over the epoch"),
                "train_regression_loss": Metric("min", "the published box loss over the epoch"),
                "train_loss": Metric("min", "the loss that is minimized; not comparable between trials"),
                **_BLIND_METRICS,
            },
            epochs=40,
        ),
    ),
)
