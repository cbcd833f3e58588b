"""The metrics, on records whose values can be worked out by hand."""

import pytest
from scipy import stats

import cert_lightning as cl
from cert_lightning.metrics.summary import summarise


def attacked(status, queries, **fields):
    return cl.Record("", status, queries, label=1, prediction=1, alpha=0.001, rpqs=queries // 10, **fields)


def certified(status, queries, center, frequency):
    measures = {"lower_bound": 0.1, "success_frequency": frequency, "example_frequency": 1.0}
    return attacked(status, queries, center_distance=center, distance=center + 1, **measures)


RECORDS = [
    certified("success", 100, 1.0, 0.2),
    certified("success", 200, 2.0, 0.4),
    certified("success", 300, 6.0, 0.6),
    certified("failed", 400, 9.0, 0.5),
    attacked("abstained", 1000),
    cl.Record("", "already_wrong", label=1, prediction=2),
    cl.Record("broken", "error", queries=7, message="unreadable"),
]


def test_failures_are_never_zeros_and_wrong_inputs_are_counted_apart():
    summary = summarise(RECORDS)
    expected = {
        "clean_accuracy": 5 / 6,
        "accuracy_under_attack": 1 / 6,
        "accuracy_under_unchecked_sample": (0.8 + 0.6 + 0.4 + 0.5 + 1) / 6,
        "undecided_rate": 1 / 7,
        "success_rate": 3 / 5,
        "certified_rate": 4 / 5,
        "queries": 400,
        "rpqs": 40,
        "center_distance": 4.5,
        "sample_distance": 5.5,
        "total_queries": 2007,
        "expected_false_certificates": 0.005,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary["certified_rate_by_distance"] == {"distances": [1, 2, 6, 9], "rates": [0.2, 0.4, 0.6, 0.8]}


def test_intervals_and_medians_agree_with_scipy():
    details = summarise(RECORDS)["details"]
    share, queries = details["certified_rate"], details["queries"]
    assert (share["low"], share["high"]) == pytest.approx(stats.binomtest(4, 5).proportion_ci())
    assert queries["high"] == pytest.approx(stats.ttest_1samp([100, 200, 300, 400, 1000], 0).confidence_interval().high)
    assert queries["median"] == 300


@pytest.mark.parametrize("records", [[], RECORDS[-2:]])
def test_a_measure_with_nothing_behind_it_is_none(records):
    summary = summarise(records)
    assert summary["center_distance"] is summary["queries"] is summary["certified_rate"] is None


def test_a_metric_accumulates_over_updates():
    metric = cl.metrics.CenterDistance()
    for record in RECORDS:
        metric.update([record])
    assert metric.compute()["median"] == 4
