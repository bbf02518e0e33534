"""The options of the tamper stages. The detector's defaults are as published, except for the box loss normalization."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from sweepyard.trainables.api import Options, audited
from sweepyard.trainables.training.lr_schedules import LearningRate, Milestones, Momentum, TrainingOptions
from sweepyard.trainables.training.pretrained import WeightsSource

Backbone = Literal["resnet18", "resnet34", "resnet50", "resnet101"]


class SamplesOptions(Options):
    train: int = Field(21_522, ge=2, le=10**6, description="training images to synthesize, half of them spliced")
    validation: int = Field(2_144, ge=2, le=10**6, description="the same for validation, and for the test")
    smallest: float = Field(0.02, gt=0, le=0.25, description="minimum area of a labeled object, as a fraction")
    margin: float = Field(20, ge=0, le=160, description="added around each box, in pixels at a long side of 640")
    patches: float = Field(
        0.5, ge=0, le=1, description="fraction of training splices that fill an object's mask from any image"
    )
    blur_chance: float = Field(2 / 3, ge=0, le=1, description="probability of blurring an image of either class")
    blur: float = Field(1.5, ge=0, le=20, description="radius of that blur, in pixels at a long side of 640")
    quality: int = Field(85, ge=1, le=100, description="lowest JPEG quality of both classes; the highest is 10 more")


class ImagesOptions(Options):
    size: int = Field(128, ge=32, le=1024, multiple_of=16, description="side length of the detector's square input")


class DetectorOptions(TrainingOptions):
    backbone: Backbone = Field("resnet18", description="the ResNet, truncated after stage 3")
    pretrained: bool = Field(False, description="start from ImageNet weights; naming `weights` implies it")
    weights: WeightsSource | None = Field(None, description="their file or hub model; null for timm/<backbone>.tv_in1k")
    freeze: bool = Field(False, description="do not train a pretrained RGB backbone")
    noise: Literal["none", "stem", "stream"] = Field(
        "none", description="SRM residuals: unused, added in the first layer, or through a second backbone"
    )

    optimizer: Literal["sgd", "adamw"] = Field("sgd", description="SGD with momentum, or AdamW")
    lr: LearningRate = 0.1
    head_lr: float = Field(1.0, gt=0, description="factor on lr for the layers outside the backbones")
    momentum: Momentum = 0.9
    weight_decay: float = Field(0.0, ge=0, description="weight decay")
    batch_size: int = Field(256, ge=2, description="images per step")
    milestones: Milestones = (0.375, 0.75)
    mirror: bool = Field(False, description="mirror half of the training images")
    epoch_images: int | None = Field(None, ge=2, description="images drawn for one epoch; null for all")

    positive_iou: float = Field(0.7, ge=0.3, lt=1, description="an anchor above it is positive, as is each box's best")
    negatives: int = Field(20, ge=1, description="background anchors per image in the loss")
    mining: Literal["random", "hard"] = Field("random", description="draw those at random, or take the highest losses")
    class_weight: float = Field(1.0, gt=0, description="w in: w * class loss + box loss")
    authentic_weight: float = Field(1.0, gt=0, description="weight of an authentic anchor, where a tampered one has 1")
    mask_weight: float = Field(
        0.0, ge=0, description="above 0, the weight of a head that learns the pasted area and its outline"
    )
    box_beta: float = Field(1.0, gt=0, description="offset at which the box loss turns from square to linear")

    decoding: Literal["nms", "class-nms", "best-box"] = Field(
        "nms", description="suppress overlaps across classes, or within each, or keep one box per class"
    )
    both_ways: bool = Field(False, description="predict for an image and its mirror image, and average the two")
    nms_iou: float = Field(0.3, gt=0, le=1, description="IoU above which the lower-scoring box is suppressed")
    confidence: float = Field(0.8, gt=0, lt=1, description="minimum score of a drawn box; affects no metric")

    jpeg_qualities: tuple[Annotated[int, Field(ge=1, le=100)], ...] = audited(
        (70, 50), "JPEG qualities at which test images are recompressed"
    )
    scales: tuple[Annotated[float, Field(gt=0, le=4)], ...] = audited(
        (0.7, 0.5), "factors by which test images are resized"
    )

    @model_validator(mode="before")
    @classmethod
    def _enable_pretrained_if_weights_are_set(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"pretrained": bool(values.get("weights"))} | values

    def unused_stages(self) -> tuple[str, ...]:
        return ("residuals",) if self.noise == "none" else ()

    def get_weights_source(self) -> str:
        """Return the file or hub model that holds the pretrained weights."""
        return self.weights or f"timm/{self.backbone}.tv_in1k"

    def preflight(self) -> None:
        if self.pretrained:
            _check_weights(self.backbone, self.get_weights_source())


@cache
def _check_weights(backbone: Backbone, source: str) -> None:
    from sweepyard.trainables.training.pretrained import load_pretrained_weights, locate_weights

    locate_weights(source)  # Runs first, so that it can fail before the slow import of torch.
    from .backbones import create_trunk

    load_pretrained_weights(create_trunk(backbone), source, backbone)
