"""What the tests of agreement and calibration share."""

import numpy as np
from pytest import approx

# Among people: alpha (nominal, ordinal, interval) and the first two's quadratic kappa. ChatGPT against people: kappa
# (plain, linear, quadratic); Spearman, Kendall, Pearson and the mean difference. As other libraries give them.
HANNA = {
    "relevance": ([0.0590, 0.1651, 0.1375, 0.1555], [0.1074, 0.2424, 0.3726], [0.3655, 0.2890, 0.4345, -0.7981]),
    "coherence": ([-0.0403, -0.0539, -0.0547, -0.0199], [0.0070, 0.1105, 0.2078], [0.4475, 0.3765, 0.5595, -1.6791]),
    "empathy": ([0.0424, 0.1171, 0.1159, 0.1663], [0.0781, 0.1791, 0.2930], [0.3787, 0.3145, 0.4290, -0.8217]),
    "surprise": ([-0.0342, 0.0149, 0.0512, 0.0759], [0.0722, 0.1459, 0.2334], [0.2364, 0.1949, 0.2981, -0.6439]),
    "engagement": ([0.0467, 0.1666, 0.1801, 0.1831], [0.0222, 0.1101, 0.2096], [0.4090, 0.3397, 0.5037, -1.3049]),
    "complexity": ([0.0995, 0.2658, 0.2779, 0.2985], [0.0542, 0.1685, 0.3043], [0.4653, 0.3789, 0.5084, -0.9362]),
    None: ([0.0560, 0.1600, 0.1655, 0.1863], [0.0544, 0.1544, 0.2637], [0.3468, 0.2830, 0.4136, -1.0307]),
}


def four_places(expected):
    return approx(expected, abs=6e-5)


def raters_of(table):
    """Two raters whose labels give this confusion matrix."""
    return np.repeat(np.indices(np.shape(table)).reshape(2, -1), np.ravel(table), axis=1)
