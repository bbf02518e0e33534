"""Confidence intervals and ties."""

import numpy as np
import pytest
from scipy import stats

from sweepyard.analysis.results.statistics import compute_tie_mask, estimate_mean


def test_intervals_and_ties_agree_with_scipy_on_raw_samples():
    rng = np.random.default_rng(0)
    for shift in np.linspace(0, 3, 30):
        first_sample = rng.normal(0, 1, 5)
        second_sample = rng.normal(shift, 2, 4)
        estimate = estimate_mean(first_sample.tolist())
        expected_interval = stats.ttest_1samp(first_sample, 0).confidence_interval()
        assert (estimate.lower_bound, estimate.upper_bound) == pytest.approx(tuple(expected_interval))
        is_worse = stats.ttest_ind(second_sample, first_sample, equal_var=False, alternative="greater").pvalue < 0.05
        assert compute_tie_mask([first_sample.tolist(), second_sample.tolist()])[1] != is_worse


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("samples", "expected_mask"),
    [
        ([], []),
        ([[1.0, 2.0]], [True]),
        ([[1.0, 1.0], [1.0, 1.0], [2.0, 2.0]], [True, True, False]),
        ([[0.0], [1.0, 1.0], [9.0], [2.0, 2.0]], [True, True, True, False]),
    ],
)
def test_tie_mask_of_degenerate_samples(samples, expected_mask):
    assert compute_tie_mask(samples) == expected_mask


def test_sample_with_the_best_true_mean_is_tied_in_95_percent_of_simulations():
    rng = np.random.default_rng(0)
    assert np.mean([compute_tie_mask(rng.normal(size=(4, 5)).tolist())[0] for _ in range(600)]) > 0.94
