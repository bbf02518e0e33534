"""The options of Cama's stages. The defaults are those of the README of the original implementation."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, override

from pydantic import Field

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.api import Options, audited
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.training.lr_schedules import LearningRate, Milestones, Momentum, TrainingOptions
from sweepyard.trainables.training.pretrained import WeightsSource

_MIN_VGG_PATCH = 32
"""A VGG halves its input five times."""

Party = Literal["adversary", "examiner"]
Architecture = Literal[
    "resnet18", "resnet34", "resnet50", "vgg11", "vgg13", "vgg16", "vgg19", "densenet40", "densenet100"
]
InputMode = Literal[
    "rgb",
    "prnu_lp",
    "prnu_lp_low",
    "prnu_lp_low+prnu_lp",
    "con_conv",
    "fixed_hpf",
    "finite_difference",
    "rgb+con_conv",
    "rgb+fixed_hpf",
    "rgb+finite_difference",
]
OptimizerName = Literal["adam", "adam_standard", "sgd", "adagrad", "adadelta", "adamax", "asgd", "rmsprop", "rprop"]
Optimizer = Annotated[OptimizerName, Field(description="adam has betas 0.5 and 0.999; adam_standard 0.9 and 0.999")]
WeightDecay = Annotated[float, Field(ge=0, description="L2 penalty on all but biases and batch norm")]
Input = Annotated[
    InputMode, Field(description="prnu_lp is the estimator's output; prnu_lp_low is the image minus that")
]
Network = Annotated[Architecture, Field(description="the classifier; never pretrained")]
RampEpochs = Annotated[float, Field(ge=0, description="epochs over which that weight rises linearly from 0")]


class CropsOptions(Options):
    """Options of the `crops` stage."""

    size: int = Field(512, ge=32, le=2048, multiple_of=16, description="side of the central square; nothing is resized")

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        from .data import check_crop_size

        check_crop_size(data, self.size)


class PatchOptions(TrainingOptions):
    """Options of every stage that trains on patches of the crops of `party`."""

    party: ClassVar[Party] = "adversary"

    patch: int = Field(64, ge=16, le=2048, multiple_of=4, description="side of a training patch")
    random_crops: bool = Field(False, description="sample patches at any offset instead of on a grid")
    epoch_patches: int = Field(150_000, ge=2, description="patches per epoch, balanced by class")
    batch_size: int = Field(128, ge=2, description="patches per step")
    optimizer: Optimizer = "adam_standard"
    momentum: Momentum = 0.9
    weight_decay: WeightDecay = 5e-4

    def includes_outdist(self) -> bool:
        """Return whether the out-of-distribution camera models are classes too."""
        return False

    def count_steps(self) -> int:
        """Return the number of steps per epoch. The last partial batch is dropped."""
        return max(self.epoch_patches // self.batch_size, 1)

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        if self.patch > stages["crops"].size:
            raise InputError(f"patch must be at most crops.size={stages['crops'].size}, got {self.patch}")


class EstimatorOptions(PatchOptions):
    """Options of the PRNU estimators."""

    network: Literal["published", "compact"] = Field(
        "published", description="the published encoder and decoder, or a few layers that keep the resolution"
    )
    width: int = Field(64, ge=4, le=512, description="channels of the first layer")
    blocks: int = Field(2, ge=0, le=32, description="residual blocks")
    dropout: float = Field(0.0, ge=0, lt=1, description="within each block")


class ExaminerEstimatorOptions(EstimatorOptions):
    party: ClassVar[Party] = "examiner"


class ClassifierOptions(PatchOptions):
    """Options of the classifier stages. The defaults are those of the `high` stage."""

    estimator_stage: ClassVar[str] = "estimator"

    architecture: Network = "resnet18"
    input: Input = "prnu_lp"
    more_architectures: tuple[Architecture, ...] = Field((), description="further classifiers, crossed with the inputs")
    more_inputs: tuple[InputMode, ...] = Field((), description="further inputs, crossed with the architectures")
    width: float = Field(1.0, ge=1 / 16, le=4, description="factor on every layer's width")
    dropout: float = Field(0.5, ge=0, lt=1, description="before the pooling")
    efficient: bool = Field(False, description="a DenseNet recomputes activations to save memory")
    tiled: bool = Field(False, description="classify a crop by the mean logits of its patches")
    optimizer: Optimizer = "sgd"
    lr: LearningRate = 0.1
    milestones: Milestones = (0.5, 0.755)

    def list_members(self) -> list[tuple[str, str]]:
        """Return the architecture and the input mode of each classifier that the stage trains."""
        architectures = (self.architecture, *self.more_architectures)
        modes = (self.input, *self.more_inputs)
        return list(dict.fromkeys((architecture, mode) for architecture in architectures for mode in modes))

    def includes_vgg(self) -> bool:
        """Return whether any member is a VGG."""
        return any(architecture.startswith("vgg") for architecture, _ in self.list_members())

    def unused_stages(self) -> tuple[str, ...]:
        return () if any("prnu" in mode for _, mode in self.list_members()) else (self.estimator_stage,)

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        super().fits(data, stages)
        if self.patch < _MIN_VGG_PATCH and self.includes_vgg():
            raise InputError(f"patch must be at least {_MIN_VGG_PATCH} for a VGG, got {self.patch}")


class LowOptions(ClassifierOptions):
    input: Input = "prnu_lp_low"


class JudgeOptions(ClassifierOptions):
    estimator_stage: ClassVar[str] = "judge_estimator"

    architecture: Network = "vgg11"
    input: Input = "rgb+finite_difference"


class ExaminerOptions(ClassifierOptions):
    party: ClassVar[Party] = "examiner"
    estimator_stage: ClassVar[str] = "examiner_estimator"

    architecture: Network = "densenet40"
    expanded: bool = Field(False, description="also learn the out-of-distribution camera models")

    @override
    def includes_outdist(self) -> bool:
        return self.expanded


class GanOptions(PatchOptions):
    """Options of the `gan` stage and of its audit."""

    generator: Literal["published", "residual"] = Field(
        "published", description="residual adds a learned change to its input, so it starts at a high PSNR"
    )
    gen_input: Literal["remosaic", "rgb"] = Field("remosaic", description="the remosaiced or the original image")
    width: int = Field(64, ge=4, le=512, description="channels of the generator's first layer")
    blocks: int = Field(2, ge=0, le=32, description="residual blocks of the generator")
    rounded: bool = Field(False, description="round outputs to 8 bits in training, straight-through")

    dis_type: Literal["patch", "pixel"] = Field("patch", description="the discriminator's receptive field")
    dis_input: Input = "con_conv"
    dis_width: int = Field(64, ge=4, le=512, description="channels of the discriminator's first layer")
    dis_layers: int = Field(2, ge=1, le=6, description="strided layers of the discriminator")
    dis_dropout: float = Field(0.0, ge=0, lt=1, description="before the discriminator's last layer")

    adversarial_loss: Literal["least-squares", "cross-entropy"] = Field("least-squares", description="of both networks")
    adversarial_weight: float = Field(1.0, ge=0, description="weight of the adversarial loss; 0 disables it")
    adversarial_ramp: RampEpochs = 0.0
    pixel_loss: Literal["l1", "l2"] = Field("l1", description="distance to the original, for pixels in [-1, 1]")
    pixel_weight: float = Field(10.0, ge=0, description="weight of the pixel loss")
    pixel_ramp: RampEpochs = 0.0
    high_weight: float = Field(0.005, ge=0, description="weight of the high-frequency evaluator; 0 disables it")
    high_ramp: RampEpochs = 0.0
    low_weight: float = Field(0.005, ge=0, description="weight of the low-frequency evaluator; 0 disables it")
    low_ramp: RampEpochs = 0.0
    temperature: float = Field(1.0, gt=0, description="of the evaluators; above 1, the loss rewards larger margins")
    turned: bool = Field(False, description="randomly flip and rotate the evaluators' inputs")

    optimizer: Optimizer = "adam"
    lr: LearningRate = 2e-4
    weight_decay: WeightDecay = 0.0
    dis_optimizer: Optimizer = "adam"
    dis_lr: float = Field(2e-4, gt=0, description="the discriminator's peak learning rate")

    test_photos: int = audited(100, "maximum number of test images per camera model", ge=1)
    jpeg_quality: int = audited(95, "JPEG quality for the jpeg_* metrics", ge=1, le=100)
    lpips: Literal["none", "alex", "vgg"] = audited("none", "the network of LPIPS; the published one is alex")
    lpips_weights: WeightsSource | None = audited(
        None, "its ImageNet weights; null for torchvision's, or the hub's for vgg"
    )

    def unused_stages(self) -> tuple[str, ...]:
        is_used_by_stage = {
            "high": self.high_weight,
            "low": self.low_weight,
            "remosaics": self.gen_input == "remosaic",
            "estimator": self.adversarial_weight and "prnu" in self.dis_input,
        }
        return tuple(name for name, is_used in is_used_by_stage.items() if not is_used)

    def fits(self, data: DataRef, stages: Mapping[str, Any]) -> None:
        super().fits(data, stages)
        min_patch = 3 << self.dis_layers
        if self.dis_type == "patch" and self.patch < min_patch:
            raise InputError(f"patch must be at least {min_patch} for dis_layers={self.dis_layers}, got {self.patch}")
        for name in {"high", "low"} - set(self.unused_stages()):
            if self.patch < _MIN_VGG_PATCH and stages[name].includes_vgg():
                raise InputError(f"patch must be at least {_MIN_VGG_PATCH} because {name} is a VGG, got {self.patch}")

    def preflight(self) -> None:
        if self.lpips != "none":
            from .distortion import load_lpips

            load_lpips(self.lpips, self.lpips_weights)
