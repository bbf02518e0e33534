"""The `fgsm` stage."""

from collections.abc import Mapping

from sweepyard.trainables.api import Context, Metrics, Stateful, Tensors, Trainer

from .attack_set import AttackSet, create_attack_set, load_attacked_classifier
from .data import load_device_images
from .evaluation import compute_undefended_metrics
from .networks import load_classifier
from .options import FgsmOptions


class FgsmTrainer(Trainer[FgsmOptions]):
    """Creates the attack set from the validation images in one epoch, and stores it as the stage's weights."""

    def __init__(self, options: FgsmOptions, context: Context) -> None:
        super().__init__(options, context)
        self.attack_tensors = Tensors(context.device)

    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.attack_tensors}

    def train(self, epoch: int) -> Metrics:
        context = self.context
        source_model = load_attacked_classifier(self.options, context)
        attack_set = create_attack_set(
            source_model, load_device_images(context.data.validation(), context.device), self.options
        )
        self.attack_tensors.load_state_dict(vars(attack_set))
        return {}

    def validate(self) -> Metrics:
        attack_set = AttackSet(**self.attack_tensors)
        classifier = load_classifier(self.context.upstream["classifier"], self.context.device)
        metrics = compute_undefended_metrics(classifier, attack_set, self.options.epsilons)
        return metrics | {"fooled_images": int(attack_set.fooled.sum())}
