"""Means with their confidence intervals, and tests on paired seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit


def compute_means(runs: Sequence[Mapping[str, float | None]], names: Iterable[str]) -> dict[str, float | None]:
    """Return each measure's mean over the runs in which it has a value, or None if it has none."""
    values_by_name = {name: [value for run in runs if (value := run[name]) is not None] for name in names}
    return {name: round(float(np.mean(values)), 6) if values else None for name, values in values_by_name.items()}


def compute_mean_and_interval(values: Sequence[float], low: float, high: float) -> tuple[float, list[float]]:
    """Return the mean and its 95% t interval, for values that lie between `low` and `high`.

    If all values are equal, the t interval has zero width. The interval then comes from the Clopper-Pearson upper
    bound on the probability of an outcome that no sample showed.
    """
    count = len(values)
    mean = float(np.mean(values))
    if np.ptp(values) < 1e-12:
        unobserved_probability = 1 - 0.025 ** (1 / count)
        bounds = mean - unobserved_probability * (mean - low), mean + unobserved_probability * (high - mean)
    else:
        half_width = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count)
        bounds = max(mean - half_width, low), min(mean + half_width, high)
    return round(mean, 6), [round(float(bound), 6) for bound in bounds]


def compute_drop_p_value(differences: Sequence[float]) -> float:
    """Return the p-value of a one-sided paired t-test for a mean difference below zero.

    Scores are discrete, so a few differences can be equal and have no variance. The result is therefore never below
    the sign test's probability that all nonzero differences are negative.
    """
    count = len(differences)
    if count < 2 or np.mean(differences) >= 0:
        return 1.0
    standard_error = max(float(np.std(differences, ddof=1)), 1e-12) / math.sqrt(count)
    sign_test_p_value = 0.5 ** int(np.count_nonzero(differences))
    return max(float(stdtr(count - 1, np.mean(differences) / standard_error)), sign_test_p_value)
