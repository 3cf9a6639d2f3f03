"""Textbook examples, and figures that other libraries give on public data labelled by people."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from evalkit.stats import agreement, intervals
from evalkit.stats.correction import corrected_rate


def to_four_places(expected):
    return approx(expected, abs=5e-5)


def alpha(raters, level):
    counts, classes = agreement.rating_counts(raters)
    return agreement.krippendorff_alpha(counts, level, classes)


def ac1(raters=None, table=None):
    if table:
        raters = np.repeat(np.indices(np.shape(table)).reshape(2, -1), np.ravel(table), axis=1)
    return agreement.gwet_ac1(agreement.rating_counts(raters)[0])


def kappa(a, b, weights=None):
    table, classes = agreement.confusion(a, b)
    return agreement.kappa(table, weights, classes if weights else None)


def test_worked_examples(public_data):
    statistics = {
        "cohen_kappa": agreement.kappa,
        "weighted_kappa": agreement.kappa,
        "fleiss_kappa": agreement.fleiss_kappa,
        "krippendorff_alpha": alpha,
        "gwet_ac1": ac1,
        "mcnemar_exact": intervals.mcnemar,
        "wilson_interval": lambda successes, n, confidence: intervals.wilson(successes, n),
        "pass_at_k": intervals.pass_at_k,
    }
    examples = json.loads((public_data / "worked-examples/examples.json").read_text())
    assert len(examples) == 33
    for example in examples:
        value = statistics[example["statistic"]](**example["input"])
        assert value == approx(example["value"], abs=1e-10), example["id"]


@pytest.mark.parametrize(
    ("criterion", "among_people", "against_chatgpt"),
    [
        ("relevance", [0.0590, 0.1651, 0.1375, 0.1555], [0.1074, 0.2424, 0.3726]),
        ("coherence", [-0.0403, -0.0539, -0.0547, -0.0199], [0.0070, 0.1105, 0.2078]),
        ("empathy", [0.0424, 0.1171, 0.1159, 0.1663], [0.0781, 0.1791, 0.2930]),
        ("surprise", [-0.0342, 0.0149, 0.0512, 0.0759], [0.0722, 0.1459, 0.2334]),
        ("engagement", [0.0467, 0.1666, 0.1801, 0.1831], [0.0222, 0.1101, 0.2096]),
        ("complexity", [0.0995, 0.2658, 0.2779, 0.2985], [0.0542, 0.1685, 0.3043]),
        (None, [0.0560, 0.1600, 0.1655, 0.1863], [0.0544, 0.1544, 0.2637]),
    ],
)
def test_hanna(public_data, criterion, among_people, against_chatgpt):
    rows = pd.read_csv(public_data / "hanna/ratings.csv")
    rows = rows[rows.criterion == criterion] if criterion else rows
    people = [rows.human1, rows.human2, rows.human3]
    alphas = [alpha(people, level) for level in ("nominal", "ordinal", "interval")]
    assert [*alphas, kappa(*people[:2], "quadratic")] == to_four_places(among_people)
    kappas = [kappa(rows.chatgpt_rounded, rows.human_median, weights) for weights in (None, "linear", "quadratic")]
    assert kappas == to_four_places(against_chatgpt)


def test_nq301_judges(public_data):
    rows = pd.read_csv(public_data / "nq301/judgements.csv")
    rows = rows[["human", "gpt4", "davinci003", "annotator1", "annotator2"]].map({"yes": 0, "no": 1}.get)
    assert agreement.confusion(rows.human, rows.gpt4)[0].tolist() == [[679, 137], [89, 582]]
    pairs = [("human", "gpt4"), ("human", "davinci003"), ("annotator1", "annotator2"), ("gpt4", "davinci003")]
    assert [kappa(rows[a], rows[b]) for a, b in pairs] == to_four_places([0.6951, 0.6745, 0.7347, 0.7887])
    assert intervals.mcnemar(4, 68) == approx(4.621e-16, rel=1e-3, abs=0)


@pytest.mark.parametrize("judge", ["exact_match", "davinci003"])
def test_nq301_corrected_interval_holds_the_peoples_rate(public_data, judge):
    rows = pd.read_csv(public_data / "nq301/system_outputs.csv").query("system == 'instructgpt-zeroshot'")
    judged, human = rows[judge].to_numpy(bool), rows.human.to_numpy(bool)
    random, held = np.random.default_rng(0), 0
    for _ in range(1000):
        drawn = random.choice(len(rows), 100, replace=False)
        groups = judged, human[drawn][judged[drawn]], human[drawn][~judged[drawn]]
        _, low, high = corrected_rate(*((group.sum(), len(group)) for group in groups))
        held += low <= human.mean() <= high and high - low < 0.25
    assert held >= 930


def test_pandalm(public_data):
    rows = pd.read_json(public_data / "pandalm/pairs.jsonl", lines=True)
    rows = rows[["annotator1", "annotator2", "annotator3", "human", "pandalm7b", "gpt35"]]
    rows = rows.map({"a": 0, "b": 1, "tie": 2}.get)
    people = [rows.annotator1, rows.annotator2, rows.annotator3]
    assert [kappa(a, b) for a, b in combinations(people, 2)] == to_four_places([0.8520, 0.8789, 0.8617])
    counts, _ = agreement.rating_counts(people)
    assert [agreement.fleiss_kappa(counts), agreement.krippendorff_alpha(counts)] == to_four_places([0.8642] * 2)
    assert [kappa(rows.human, rows[judge]) for judge in ("pandalm7b", "gpt35")] == to_four_places([0.4354, 0.4929])
    table, _ = agreement.confusion(rows.human, rows.pandalm7b)
    assert agreement.trust(agreement.kappa_interval(table)) == "not trusted"
