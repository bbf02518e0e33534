"""The options of Defense-GAN's stages. Epsilons are for pixels in [0, 1], and so half the published values."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sweepyard.trainables.api import Options, Precision, audited, protocol
from sweepyard.trainables.training.lr_schedules import LearningRate, Momentum, Schedule, TrainingOptions


class ClassifierOptions(TrainingOptions):
    architecture: Literal["A", "B", "C"] = Field("A", description="one of the three published networks")
    width: float = Field(1.0, ge=1 / 16, le=8, description="factor on every layer's width")
    optimizer: Literal["adam", "sgd"] = Field("adam", description="Adam, or SGD with momentum")
    momentum: Momentum = 0.5
    schedule: Schedule = "cosine"
    batch_size: int = Field(100, ge=1, description="images per step")
    shift: int = Field(0, ge=0, le=8, description="maximum random translation of a training image, in pixels")


class FgsmOptions(Options):
    threat: Literal["white-box", "black-box"] = Field(
        "white-box", description="whether the attack is made on the defended classifier or on the surrogate"
    )
    epsilons: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        (0.05, 0.1, 0.15), min_length=1, max_length=32, description="L-infinity radii, for pixels in [0, 1]"
    )
    images: int = Field(500, ge=1, description="maximum size of the unfiltered sample")
    fooled: int = Field(100, ge=0, description="successful attacks kept at each epsilon, for the recovery rate")

    @model_validator(mode="after")
    def _check_distinct_epsilons(self) -> Self:
        if len({f"{epsilon:g}" for epsilon in self.epsilons}) < len(self.epsilons):
            raise ValueError(f"epsilons must be distinct, got {list(self.epsilons)}")
        return self

    def unused_stages(self) -> tuple[str, ...]:
        return ("surrogate",) if self.threat == "white-box" else ()


class GanOptions(TrainingOptions):
    width: int = Field(64, ge=1, le=256, description="channels of the generator's last hidden layer")
    critic_width: int = Field(32, ge=1, le=256, description="channels of the critic's first layer")
    latent: int = Field(100, ge=3, le=512, description="length of the latent vector")
    lr: LearningRate = 1e-4
    beta1: float = Field(0.5, ge=0, lt=1, description="Adam's first beta")
    beta2: float = Field(0.999, ge=0, lt=1, description="Adam's second beta")
    schedule: Schedule = "constant"
    batch_size: int = Field(200, ge=2, description="real images per critic step")
    critic_steps: int = Field(5, ge=1, description="critic steps for each generator step")
    penalty: float = Field(10.0, ge=0, description="weight of the gradient penalty")

    eval_images: int = protocol(100, "validation images to project", ge=1)
    eval_passes: int = protocol(400, "generator passes per image, for gradient descent with 2 restarts", ge=4)
    eval_noise: float = protocol(0.15, "size of the random signs added for denoising_error", gt=0, le=1)


class SearchOptions(Options):
    algorithm: Literal["ga-gd", "gd", "ga", "memetic", "cma-es", "random"] = Field(
        "ga-gd", description="the search algorithm; cma-es and random are baselines"
    )
    restarts: int = Field(10, ge=1, le=1000, description="vectors under descent in gd, ga-gd and memetic")
    lr: float = Field(10.0, gt=0, description="learning rate, for the mean squared error of pixels in [-1, 1]")
    momentum: float = Field(0.7, ge=0, lt=1, description="momentum of gradient descent")
    population: int = Field(50, ge=2, le=1000, description="individuals in ga, ga-gd, cma-es and random")
    tournament: int = Field(3, ge=1, le=100, description="tournament size")
    blend: float = Field(0.2, ge=0, le=1, description="probability that a pair blends five genes")
    crossover: float = Field(0.4, ge=0, le=1, description="probability that a pair swaps genes")
    swap: float = Field(0.2952, ge=0, le=1, description="per-gene swap probability in such a pair")
    mutation: float = Field(0.2, gt=0, le=1, description="probability that an individual mutates")
    gene_mutation: float = Field(0.1, gt=0, le=1, description="per-gene mutation probability in such an individual")
    sigma: float = Field(0.1, gt=0, description="standard deviation of a gene's mutation")
    fitness: Literal["pixel", "spectral"] = Field(
        "pixel", description="what tournaments compare: squared error, or the published squared spectral norm"
    )
    ga_epochs: int = Field(8, ge=1, description="epochs of ga-gd that evolve; the rest descend")
    local_steps: int = Field(1, ge=1, description="descent steps between two generations of memetic")
    cma_sigma: float = Field(1.0, gt=0, description="initial step size of cma-es")
    normalisation: Literal["running", "per-sample"] = Field(
        "running", description="the generator's batch norm: its running statistics, or each vector's own as published"
    )
    precision: Precision = Field("float32", description="of the generator; bfloat16 is faster but not exact")
    batch_size: int | None = Field(None, ge=1, description="vectors per generator call; null for automatic")

    epoch_passes: int = protocol(250, "generator passes per image and epoch; a gradient counts as two", ge=2)
    bpda_images: int = protocol(0, "images to attack with BPDA; each takes bpda_steps * bpda_draws searches", ge=0)
    bpda_steps: int = protocol(20, "steps of that attack, at the largest epsilon", ge=1)
    bpda_draws: int = protocol(4, "independent searches that each gradient is averaged over (EOT)", ge=1)

    audit_images: int = audited(100, "test images to attack with BPDA", ge=1)
    audit_steps: int = audited(50, "steps of that attack", ge=1)
    audit_draws: int = audited(4, "searches that each of its gradients is averaged over", ge=1)

    @model_validator(mode="after")
    def _check_step_fits_epoch(self) -> Self:
        option_name = "restarts" if self.algorithm in ("gd", "memetic") else "population"
        passes_per_step = getattr(self, option_name) * (2 if option_name == "restarts" else 1)
        if passes_per_step > self.epoch_passes:
            raise ValueError(
                f"{option_name}={getattr(self, option_name)} needs {passes_per_step} generator passes per step, "
                f"which exceeds epoch_passes={self.epoch_passes}"
            )
        return self

    def warmup(self) -> int:
        return self.ga_epochs if self.algorithm == "ga-gd" else 0
