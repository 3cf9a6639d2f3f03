import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from evalkit.errors import InputError
from evalkit.stats.agreement import (
    confusion,
    kappa,
    kappa_interval,
    krippendorff_alpha,
    labels_needed,
    rating_counts,
    trust,
)


@pytest.mark.parametrize(
    ("table", "value", "interval", "verdict"),
    [
        ([[40, 3], [2, 5]], 0.608, (0.250, 0.845), "not enough labels"),
        ([[45, 2], [2, 51]], 0.920, (0.802, 0.973), "trusted"),
        ([[25, 15], [15, 25]], 0.250, (0.030, 0.450), "not trusted"),
        ([[20, 2, 0], [3, 12, 1], [0, 2, 10]], 0.751, (0.553, 0.876), "not enough labels"),
    ],
)
def test_known_tables(table, value, interval, verdict):
    assert kappa(table) == approx(value, abs=5e-4)
    assert kappa_interval(table) == kappa_interval(table) == approx(interval, abs=0.01)
    assert trust(kappa_interval(table)) == verdict


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))), st.sampled_from([None, "linear", "quadratic"]))
def test_matches_scikit_learn(pairs, weights):
    a, b = zip((0, 5), *pairs, strict=True)
    table, classes = confusion(a, b)
    assert (table == confusion_matrix(a, b)).all()
    assert kappa(table, weights) == approx(cohen_kappa_score(a, b, weights=weights))
    assert kappa(table, weights, classes) == approx(cohen_kappa_score(a, b, weights=weights, labels=range(6)))


@pytest.mark.parametrize(("k", "n", "skew"), [(9, 30, 0), (12, 60, 2), (20, 40, 0), (20, 400, 1)])
def test_many_classes_give_the_interval_that_drawing_every_cell_would(k, n, skew):
    random = np.random.default_rng(k)
    shares = 1 / np.arange(1, k + 1) ** skew
    a, other = random.choice(k, (2, n), p=shares / shares.sum())
    table = confusion_matrix(a, np.where(random.random(n) < 0.6, a, other), labels=range(k))

    def bound(disagreements, quantile):
        cells = table + np.where(np.eye(k), 1 / k, disagreements / (k * (k - 1)))
        tables = random.dirichlet(cells.ravel(), 10_000).reshape(-1, k, k)
        chance = (tables.sum(axis=1) * tables.sum(axis=2)).sum(axis=1)
        return np.quantile((np.einsum("dii->d", tables) - chance) / (1 - chance), quantile)

    assert kappa_interval(table) == approx((bound(1, 0.025), bound(0.5, 0.975)), abs=0.01)


def test_the_interval_holds_for_thirty_lopsided_labels():
    shares, truth = np.array([0.9, 0.1]), 0.8
    cells = (1 - truth) * np.outer(shares, shares) + truth * np.diag(shares)
    tables = np.random.default_rng(0).multinomial(30, cells.ravel(), 500).reshape(-1, 2, 2)
    intervals = [interval for table in tables if (interval := kappa_interval(table, draws=1000))]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.93


def test_constant_raters():
    for table in [[30]], [[30, 0], [0, 0]], confusion([], [])[0]:
        assert kappa(table) is kappa_interval(table) is labels_needed(table) is None
    assert trust(None) == "not enough labels"
    assert kappa([[25, 0], [5, 0]]) == 0


@pytest.mark.parametrize(("table", "verdict"), [([[20, 1], [2, 7]], "trusted"), ([[8, 3], [3, 6]], "not trusted")])
def test_the_labels_said_to_be_needed_settle_the_verdict_and_half_of_them_do_not(table, verdict):
    table, more = np.array(table), labels_needed(table)
    assert trust(kappa_interval(table * (1 + more / table.sum()))) == verdict
    assert trust(kappa_interval(table * (1 + more / 2 / table.sum()))) == "not enough labels"


def test_no_labels_are_asked_for_when_they_would_not_help():
    assert labels_needed([[45, 2], [2, 51]]) == 0
    assert labels_needed([[40, 10], [10, 40]]) is None  # kappa is exactly at the bar


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_label_is_no_class(missing):
    table, classes = confusion([1, 0, missing], [1, 1, 7])
    assert (table.tolist(), classes) == ([[0, 1], [0, 1]], [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rating_counts([range(5000), range(5000)]), "5,000 different labels"),
        (lambda: krippendorff_alpha([[1, 1]], "interval"), "with values"),
    ],
)
def test_unusable_labels_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
