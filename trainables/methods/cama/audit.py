"""The audit: evaluation on test images by the examiners, which were trained on other devices."""

from sweepyard.trainables.api import Audit, Metrics

from .crops import compute_macro_average
from .distortion import DistortionMeasure, compute_psnr, compute_ssim, load_lpips
from .evaluation import GeneratorAttack, collect_outcomes, compute_success_rates
from .networks.classifiers import ClassifierEnsemble
from .options import GanOptions

_MIN_EXAMINER_ACCURACY = 0.9


def run_audit(attack: GeneratorAttack, examiners: ClassifierEnsemble, options: GanOptions) -> Audit:
    """Evaluate `attack` on the test split and the out-of-distribution test split.

    Returns:
        The rates of the first examiner and, if there are several, every examiner's with its name as a suffix. A flag
        names each examiner whose clean accuracy is too low.
    """
    measures: dict[str, DistortionMeasure] = {"psnr": compute_psnr, "ssim": compute_ssim}
    if options.lpips != "none":
        measures["lpips"] = load_lpips(options.lpips, options.lpips_weights)
    names = examiners.member_names
    metrics: Metrics = {}
    flags = []
    for prefix in ("", "outdist_"):
        rows = attack.crops.select_rows_per_class(f"{prefix}test", options.test_photos)
        if not len(rows):
            continue
        outcomes = collect_outcomes(attack, examiners, rows, measures, options.jpeg_quality)
        member_rates = [compute_success_rates(outcomes, index, len(examiners.models)) for index in range(len(names))]
        distortions = {name: compute_macro_average(outcomes[name], outcomes["target"]) for name in measures}
        metrics |= {prefix + metric: value for metric, value in (member_rates[0] | distortions).items()}
        for name, rates in zip(names, member_rates, strict=True):
            if len(names) > 1:
                metrics |= {f"{prefix}{metric}.{name}": value for metric, value in rates.items()}
            if not prefix and rates["clean_accuracy"] < _MIN_EXAMINER_ACCURACY:
                flags.append(
                    f"the examiner {name} has a clean accuracy below {_MIN_EXAMINER_ACCURACY:.0%}, "
                    "so the success rates may be overestimated"
                )
    return Audit(metrics, flags)
