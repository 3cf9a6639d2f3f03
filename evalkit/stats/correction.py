"""A judge's pass rate, corrected for its errors by a random sample of people's labels."""

from __future__ import annotations

MIN_LABELS = 30


def _jeffreys(x: float, n: float) -> tuple[float, float]:
    mean = (x + 0.5) / (n + 1)
    return mean, mean * (1 - mean) / (n + 2)


def corrected_rate(
    judged: tuple[float, float], among_passes: tuple[float, float], among_fails: tuple[float, float]
) -> tuple[float, float, float]:
    """The rate at which people would pass the outputs, and its 95% interval.

    Each argument is (passed, out of): by the judge among all outputs, by people among the labelled outputs that the
    judge passed, and by people among those that it failed. A group with no labels counts as half passing.

    >>> [round(x, 4) for x in corrected_rate((850, 1000), (40, 43), (2, 7))]
    [0.8336, 0.7394, 0.9066]
    """
    from scipy.special import betaincinv

    groups = judged, among_passes, among_fails
    if not all(0 <= x <= n for x, n in groups):
        raise ValueError(f"Each pair is (passed, out of); got {groups}.")
    share, rate1, rate0 = (x / n if n else 0.5 for x, n in groups)
    estimate = share * rate1 + (1 - share) * rate0

    (w, u), (a1, v1), (a0, v0) = (_jeffreys(x, n) for x, n in groups)
    mean = w * a1 + (1 - w) * a0
    variance = (w**2 + u) * v1 + ((1 - w) ** 2 + u) * v0 + u * (a1 - a0) ** 2
    size = mean * (1 - mean) / variance - 1
    # The prior pulls the mean towards a half, so the interval also covers a beta centred on the plain estimate.
    centres = [mean, estimate] if 0 < estimate < 1 else [mean]
    bounds = [float(betaincinv(c * size, (1 - c) * size, q)) for c in centres for q in (0.025, 0.975)]
    return estimate, min(estimate, *bounds), max(estimate, *bounds)
