"""Learning rate schedules. They are functions of the fraction of the epoch budget, so they scale with it."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sweepyard.trainables.api import Options, Precision

_CYCLE_PEAK_PROGRESS = 0.3


def _validate_milestone(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"milestones must be fractions of the epoch budget, between 0 and 1; got {value:g}")
    return value


LearningRate = Annotated[float, Field(gt=0, description="peak learning rate")]
Momentum = Annotated[float, Field(ge=0, lt=1, description="SGD momentum")]
Schedule = Annotated[Literal["step", "cyclic", "cosine", "constant"], Field(description="learning rate schedule")]
Milestones = Annotated[
    tuple[Annotated[float, AfterValidator(_validate_milestone)], ...],
    Field(description="fractions of the epoch budget at which `step` decays"),
]


class TrainingOptions(Options):
    """The options of every stage that uses gradient descent. A subclass redeclares an option to change its default."""

    lr: LearningRate = 1e-3
    schedule: Schedule = "step"
    milestones: Milestones = ()
    gamma: float = Field(0.1, gt=0, le=1, description="decay factor at each milestone")
    precision: Precision = Field(
        "auto", description="of training; auto is bfloat16 where the hardware has it. Scoring is always float32"
    )
    compile: bool = Field(False, description="run the networks through torch.compile in training; for long runs")

    def compute_lr_factor(self, progress: float) -> float:
        """Return the multiplier of `lr` at `progress`, the elapsed fraction of the epoch budget.

        `step` multiplies by `gamma` at each milestone, and `cyclic` is one triangular cycle.
        """
        match self.schedule:
            case "step":
                return self.gamma ** sum(progress >= milestone for milestone in self.milestones)
            case "cyclic":
                return min(progress / _CYCLE_PEAK_PROGRESS, (1 - progress) / (1 - _CYCLE_PEAK_PROGRESS))
            case "cosine":
                return (1 + math.cos(math.pi * progress)) / 2
        return 1.0
