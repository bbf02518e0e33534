"""Face privacy by style transfer and adversarial training (the course project PrivFaceGAN)."""

from sweepyard.spaces.presets import get_builtin_presets_path
from sweepyard.trainables.api import Method, Metric, Options, Stage

from .options import (
    AttackerOptions,
    DiscriminatorOptions,
    FacesOptions,
    GeneratorOptions,
    JointOptions,
    RecogniserOptions,
    StyliseOptions,
)

_BASELINE_METRICS = {
    "original_attacker_accuracy": Metric("min", "attacker_accuracy on the original faces: the leak without protection"),
    "identity_accuracy": Metric("min", "attribute accuracy from the identity alone, which recognition reveals"),
    "majority_accuracy": Metric("min", "pooled accuracy of predicting the majority class; compare with `after`"),
}
_REDACT_STATE = f"{__name__}.redaction:redact_state"


def _create_classifier_stage(
    name: str, summary: str, options: type[Options], accuracy_description: str, epochs: int
) -> Stage:
    return Stage(
        name=name,
        summary=summary,
        options=options,
        trainer=f"{__name__}.pretrainers:ClassifierTrainer",
        needs=("faces", "stylise"),
        redact_state=_REDACT_STATE,
        objectives=("accuracy",),
        metrics={
            "accuracy": Metric("max", accuracy_description),
            "val_loss": Metric("min", "cross-entropy on stylized faces"),
            "train_loss": Metric("min", "mean cross-entropy of the epoch"),
        },
        epochs=epochs,
    )


METHOD = Method(
    name="face-privacy",
    summary="Face privacy: transform a face so that it is recognizable, but its attributes cannot be inferred",
    datasets=("generated", "celeba", "folders"),
    open_data=f"{__name__}.data:open_data",
    redact_data_directory=f"{__name__}.redaction:redact_data_directory",
    presets=get_builtin_presets_path("face-privacy"),
    stages=(
        Stage(
            name="faces",
            summary="selects the people, splits their images and crops them",
            options=FacesOptions,
            trainer=f"{__name__}.faces:FacePreparer",
            seeded=False,
            metrics={
                "photos": Metric("max", "images of the enrolled people"),
                "strangers": Metric("max", "unseen people"),
            },
        ),
        Stage(
            name="attacker",
            summary="configures the attackers, and runs them on the original faces as a baseline",
            options=AttackerOptions,
            trainer=f"{__name__}.attackers:BaselinePreparer",
            needs=("faces",),
            metrics=_BASELINE_METRICS,
        ),
        Stage(
            name="stylise",
            summary="transfers the style to each face; an epoch is an equal fraction of the faces",
            options=StyliseOptions,
            trainer=f"{__name__}.style_trainer:StyleTrainer",
            needs=("faces",),
            seeded=False,
            holds_data=True,
            objectives=("style_loss", "content_loss"),
            metrics={
                "style_loss": Metric("min", "of the 8-bit results; comparable only with the same backbone and style"),
                "content_loss": Metric("min", "content loss of the 8-bit results"),
            },
            epochs=4,
        ),
        Stage(
            name="generator",
            summary="pretrains the generator to output the stylized face",
            options=GeneratorOptions,
            trainer=f"{__name__}.pretrainers:GeneratorTrainer",
            needs=("faces", "stylise"),
            objectives=("error",),
            metrics={
                "error": Metric("min", "mean squared error to the stylized face, for pixels in [0, 1]"),
                "train_loss": Metric("min", "mean loss of the epoch"),
            },
            epochs=50,
        ),
        _create_classifier_stage(
            "discriminator",
            "pretrains the attribute classifier on stylized faces",
            DiscriminatorOptions,
            "balanced accuracy, averaged over the attributes",
            100,
        ),
        _create_classifier_stage(
            "recogniser", "pretrains the recogniser on stylized faces", RecogniserOptions, "accuracy", 200
        ),
        Stage(
            name="joint",
            summary="trains the generator against the discriminator, and with the recogniser",
            options=JointOptions,
            trainer=f"{__name__}.joint_trainer:JointTrainer",
            applier=f"{__name__}.inference:Anonymizer",
            redact_state=_REDACT_STATE,
            needs=("faces", "attacker", "stylise", "generator", "discriminator", "recogniser"),
            objectives=("recognition", "attacker_accuracy"),
            metrics={
                "recognition": Metric("max", "accuracy of the recogniser on 8-bit outputs"),
                "attacker_accuracy": Metric(
                    "min", "balanced accuracy of the best fresh attacker, averaged over the attributes; 0.5 is chance"
                ),
                "unseen_attacker_accuracy": Metric("min", "attacker_accuracy on people who are in no training split"),
                "protection_rate": Metric("max", "the published metric, `before` minus `after`, in points"),
                "before": Metric("max", "pooled accuracy of the trial's own discriminator on stylized faces"),
                "after": Metric("min", "the same accuracy on outputs"),
                "collapsed": Metric("min", "1 if `after` exceeds `before`, or all outputs are alike; else 0"),
                **_BASELINE_METRICS,
                "train_loss": Metric("min", "the generator's loss; not comparable between trials"),
                "train_recogniser_loss": Metric("min", "the recogniser's cross-entropy"),
                "train_discriminator_loss": Metric("min", "the discriminator's cross-entropy"),
            },
            epochs=100,
        ),
    ),
)
