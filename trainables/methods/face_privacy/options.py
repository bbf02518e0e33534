"""The options of face privacy's stages. The defaults are the published ones."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from sweepyard.trainables.api import File, Options, Precision, audited
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.training.lr_schedules import LearningRate, TrainingOptions
from sweepyard.trainables.training.pretrained import WeightsSource

from .pseudonyms import pseudonymize_identity

DEFAULT_ATTRIBUTES = ("Male", "Wavy_Hair", "Oval_Face", "Pointy_Nose", "Bags_Under_Eyes")
DEFAULT_RESNET_WEIGHTS = "timm/resnet18.tv_in1k"

Attacker = Literal["pixels", "features", "cnn", "fine-tuned"]
AugmentStrength = Annotated[
    float, Field(ge=0, le=2, description="strength of random flips, affine transforms and color jitter; 0 for none")
]


class FacesOptions(Options):
    """Options of the `faces` stage."""

    identities: tuple[Annotated[str, AfterValidator(pseudonymize_identity)], ...] = Field(
        (), description="the people to recognize, stored as pseudonyms; if empty, see `people`"
    )
    people: int = Field(12, ge=2, le=10_000, description="without `identities`, enroll this many, by image count")
    attributes: tuple[str, ...] = Field(
        DEFAULT_ATTRIBUTES, min_length=1, max_length=64, description="the attributes to hide"
    )
    held_out: int = Field(5, ge=1, description="images per person for validation, and as many for the test")
    strangers: int = Field(
        900, ge=0, le=100_000, description="unseen people, with one image each, in three equal splits"
    )
    crop: float = Field(
        144 / 178, gt=0.1, le=1, description="side of the central square, as a fraction of the shorter side"
    )
    size: int = Field(144, ge=32, le=512, multiple_of=16, description="side of the resized crop")

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        from .selection import check_selection

        check_selection(data, self)


class FeatureOptions(Options):
    """Options of the stages that use a frozen feature extractor."""

    backbone: str = Field(
        "vgg19", description="feature extractor: vgg19, vgg16, any timm model such as resnet18, or `untrained`"
    )
    weights: WeightsSource | None = Field(None, description="its file or hub model; null for timm's ImageNet weights")

    def preflight(self) -> None:
        from .features import load_feature_extractor

        load_feature_extractor(self.backbone, self.weights)


class StyliseOptions(FeatureOptions):
    """Options of the `stylise` stage."""

    style: File | None = Field(None, description="the style image; null for a generated one")
    style_weight: float = Field(60.0, ge=0, description="beta in: content loss + beta * style loss")
    steps: int = Field(3000, ge=1, description="Adam steps per image")
    lr: float = Field(0.003, gt=0, description="Adam's learning rate")
    batch_size: int | None = Field(None, ge=1, description="changes no result; null selects it for the device")
    precision: Precision = Field("auto", description="of the features; auto is bfloat16 where the hardware has it")

    def preflight(self) -> None:
        from .transforms import load_style_image

        load_style_image(self.style, 32)
        super().preflight()


class FaceTrainingOptions(TrainingOptions):
    """Options of every stage that trains a network on batches of faces."""

    batch_size: int = Field(32, ge=2, description="faces per step")
    augment: AugmentStrength = 0.0


class GeneratorOptions(FaceTrainingOptions, FeatureOptions):
    """Options of the `generator` stage."""

    network: Literal["published", "compact"] = Field(
        "published", description="45 M weights around a 32-dimensional bottleneck, or a small convolutional net"
    )
    width: int = Field(16, ge=2, le=256, description="channels of the first layer")
    norm_epsilon: float = Field(0.8, gt=0, description="of the published net's inner batch norms; 1e-5 is usual")
    loss: Literal["pixel", "perceptual"] = Field("pixel", description="perceptual adds the error in the features")
    lr: LearningRate = 1e-4

    def preflight(self) -> None:
        if self.loss == "perceptual":
            super().preflight()


class ClassifierOptions(FaceTrainingOptions):
    """Options of the `discriminator` and `recogniser` stages."""

    predicts_identities: ClassVar[bool]

    trunk: Literal["small", "resnet18"] = Field("small", description="the published four blocks, or a true ResNet-18")
    stages: int = Field(4, ge=2, le=4, description="stages of the ResNet-18 to keep")
    pretrained: bool = Field(False, description="start a ResNet-18 from ImageNet `weights`")
    weights: WeightsSource = Field(DEFAULT_RESNET_WEIGHTS, description="the file or hub model of those weights")
    head: Literal["perceptron", "linear"] = Field("perceptron", description="as published, or pooling and one layer")
    both_ways: bool = Field(False, description="score by the mean over a face and its mirror image")
    smoothing: float = Field(0.0, ge=0, lt=1, description="label smoothing")
    lr: LearningRate = 3e-4

    def starts_pretrained(self) -> bool:
        """Return whether the trunk is initialized from `weights`."""
        return self.pretrained and self.trunk == "resnet18"

    def preflight(self) -> None:
        if self.starts_pretrained():
            from .networks import load_pretrained_resnet

            load_pretrained_resnet(self.weights)


class DiscriminatorOptions(ClassifierOptions):
    predicts_identities = False


class RecogniserOptions(ClassifierOptions):
    predicts_identities = True


class AttackerOptions(Options):
    """Options of the `attacker` stage, which also apply to the attackers of `joint`."""

    attackers: tuple[Attacker, ...] = Field(
        ("pixels", "features", "cnn"),
        min_length=1,
        description="ridge regression on pixels or on ResNet-18 features, a small net, or a fine-tuned ResNet-18",
    )
    weights: WeightsSource = Field(DEFAULT_RESNET_WEIGHTS, description="weights of the attackers' ResNet-18")
    passes: int = Field(10, ge=1, description="training epochs of the cnn and fine-tuned attackers")

    def preflight(self) -> None:
        if {"features", "fine-tuned"} & set(self.attackers):
            from .networks import load_pretrained_resnet

            load_pretrained_resnet(self.weights)


class JointOptions(FaceTrainingOptions):
    """Options of the `joint` stage and of its audit."""

    strategy: Literal["normal", "entropy", "k-beam"] = Field(
        "normal", description="hide all attributes in each step, the least hidden one, or that one for several steps"
    )
    rounds: int = Field(5, ge=1, description="k-beam's steps on each batch")
    privacy_target: Literal["flipped", "uniform"] = Field(
        "flipped", description="target of the privacy loss: the flipped label, or the uniform distribution"
    )
    privacy_weight: float = Field(1.0, ge=0, description="weight of the privacy loss; recognition has weight 1")
    style_weight: float = Field(0.0, ge=0, description="weight of the squared distance to the stylized image")
    lr: LearningRate = 1e-4
    discriminator_lr: float = Field(1e-4, gt=0, description="the discriminator's peak learning rate")
    recogniser_lr: float = Field(3e-4, gt=0, description="the recogniser's peak learning rate")
    frozen_norms: bool = Field(False, description="the discriminator keeps the norm statistics of its pretraining")
    show_originals: bool = Field(False, description="put the original faces into the pictures, and so into MLflow")

    more_attackers: tuple[Attacker, ...] = audited((), "attackers that the audit adds to those of the search")
    attacker_effort: int = audited(3, "factor on the attackers' epochs in the audit", ge=1, le=100)
