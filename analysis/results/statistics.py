"""Confidence intervals and significance tests for small samples of scores. SciPy is imported on first use."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None
    """The half-width of Student's confidence interval; None for a single score."""

    @property
    def lower_bound(self) -> float | None:
        return None if self.margin is None else self.mean - self.margin

    @property
    def upper_bound(self) -> float | None:
        return None if self.margin is None else self.mean + self.margin


def estimate_mean(scores: Sequence[float]) -> Estimate:
    """Return the mean of one or more `scores`, with its confidence interval at `CONFIDENCE_LEVEL`."""
    if len(scores) < 2:
        return Estimate(scores[0], None)
    from scipy.special import stdtrit

    quantile = float(stdtrit(len(scores) - 1, (1 + CONFIDENCE_LEVEL) / 2))
    return Estimate(statistics.fmean(scores), quantile * statistics.stdev(scores) / math.sqrt(len(scores)))


def compute_tie_mask(samples: Sequence[Sequence[float]]) -> list[bool]:
    """Return, for each sample of losses, whether no other sample has a significantly lower mean.

    The tests are one-sided Welch tests with a Bonferroni correction, so the sample with the lowest true mean is marked
    with a probability of at least `CONFIDENCE_LEVEL`. A sample of one loss takes part in no test.
    """
    testable_indices = [index for index, losses in enumerate(samples) if len(losses) > 1]
    if len(testable_indices) < 2:
        return [True] * len(samples)
    import numpy as np
    from scipy.stats import ttest_ind_from_stats

    testable_samples = [samples[index] for index in testable_indices]
    # `statistics` is exact, so a constant sample has a standard deviation of exactly 0.
    moments = np.array(
        [(statistics.fmean(losses), statistics.stdev(losses), len(losses)) for losses in testable_samples]
    )
    row_moments = moments.T[:, :, np.newaxis]
    p_values = ttest_ind_from_stats(*row_moments, *moments.T, equal_var=False, alternative="greater").pvalue
    significance_level = (1 - CONFIDENCE_LEVEL) / (len(samples) - 1)
    is_tied = np.ones(len(samples), bool)
    is_tied[testable_indices] = ~(p_values < significance_level).any(axis=1)  # Equal constant samples give NaN: a tie.
    return is_tied.tolist()
