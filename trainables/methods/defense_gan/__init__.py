"""Defense-GAN (Samangouei, Kabkab and Chellappa, ICLR 2018), with evolutionary as well as gradient search."""

from sweepyard.spaces.presets import get_builtin_presets_path
from sweepyard.trainables.api import Method, Metric, Stage

from .options import ClassifierOptions, FgsmOptions, GanOptions, SearchOptions

_CLASSIFIER_METRICS = {
    "accuracy": Metric("max", "accuracy on clean images"),
    "val_loss": Metric("min", "cross-entropy on clean images"),
    "train_loss": Metric("min", "mean training loss of the epoch"),
}
_UNDEFENDED_METRICS = {
    "undefended_accuracy": Metric("max", "accuracy of the undefended classifier under FGSM, mean over the epsilons"),
    "undefended_clean_accuracy": Metric("max", "accuracy of the undefended classifier on the clean sample"),
}

METHOD = Method(
    name="defense-gan",
    summary="Defense-GAN: classify an image's projection onto a generator's range, by gradient or evolutionary search",
    datasets=("digits", "mnist", "fashion-mnist"),
    presets=get_builtin_presets_path("defense-gan"),
    stages=(
        Stage(
            name="classifier",
            summary="trains the classifier to defend",
            options=ClassifierOptions,
            trainer=f"{__name__}.classifier_trainer:ClassifierTrainer",
            objectives=("accuracy",),
            metrics=_CLASSIFIER_METRICS,
            epochs=10,
        ),
        Stage(
            name="surrogate",
            summary="trains the attacker's surrogate classifier, for the black-box threat only",
            options=ClassifierOptions,
            trainer=f"{__name__}.classifier_trainer:ClassifierTrainer",
            metrics=_CLASSIFIER_METRICS,
            epochs=10,
        ),
        Stage(
            name="fgsm",
            summary="generates the adversarial images",
            options=FgsmOptions,
            trainer=f"{__name__}.fgsm_trainer:FgsmTrainer",
            needs=("classifier", "surrogate"),
            holds_data=True,
            metrics=_UNDEFENDED_METRICS
            | {"fooled_images": Metric("max", "number of images that recovery_rate is computed on")},
        ),
        Stage(
            name="gan",
            summary="trains the generator, as a WGAN-GP",
            options=GanOptions,
            trainer=f"{__name__}.gan_trainer:GanTrainer",
            objectives=("denoising_error",),
            metrics={
                "denoising_error": Metric("min", "squared error to the clean image after projecting a noisy one"),
                "reconstruction_error": Metric("min", "squared error per pixel after projecting a clean image"),
                "critic_gap": Metric("min", "the critic's Wasserstein estimate; not comparable between trials"),
            },
            epochs=1000,
        ),
        Stage(
            name="search",
            summary="searches the latent space for each image; an epoch is a fixed number of generator passes",
            options=SearchOptions,
            trainer=f"{__name__}.search_trainer:SearchTrainer",
            applier=f"{__name__}.inference:PurificationApplier",
            needs=("classifier", "fgsm", "gan"),
            objectives=("defended_accuracy", "clean_accuracy"),
            metrics={
                "defended_accuracy": Metric("max", "accuracy after projection under FGSM, mean over the epsilons"),
                "clean_accuracy": Metric("max", "accuracy after projection on the clean sample"),
                "bpda_accuracy": Metric("max", "accuracy under the adaptive attack, if bpda_images is above 0"),
                **_UNDEFENDED_METRICS,
                "recovery_rate": Metric(
                    "max", "the published metric: successful FGSM images that get their label back"
                ),
                "reconstruction_error": Metric(
                    "min", "squared error per pixel between input and projection, in [0, 1]"
                ),
                "passes_per_image": Metric("min", "generator passes so far; a gradient counts as two"),
                "seconds_per_image": Metric("min", "search time so far, extrapolated from the latest epoch"),
            },
            epochs=16,
        ),
    ),
)
