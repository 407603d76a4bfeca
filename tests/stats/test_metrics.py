import random

import pytest

from evallanes.config.report import AlertSettings
from evallanes.reporting.trends import format_alert
from evallanes.stats.alerts import detect_alerts
from evallanes.stats.cells import CellKey, CellResult
from evallanes.stats.classification import build_confusion_matrix, estimate_macro_averages
from evallanes.stats.metric_trend import compare_classifications
from evallanes.stats.rates import compute_pass_rate, estimate_mean_score


def draw_pairs(generator, count, labels="abcd"):
    expected_labels = generator.choices(labels, range(1, len(labels) + 1), k=count)
    return [
        (label, label if generator.random() < 0.6 else generator.choice([*labels, None])) for label in expected_labels
    ]


def test_classification_agrees_with_scikit_learn():
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

    generator = random.Random(1)
    for count in (3, 5, 8, 13, 40, 200) * 3:
        pairs = draw_pairs(generator, count)
        matrix = build_confusion_matrix("name", "candidate", pairs)
        labels = sorted({label for pair in pairs for label in pair if label})
        arrays = [pair[0] for pair in pairs], [pair[1] or "other" for pair in pairs]
        options = {"labels": labels, "zero_division": 0}

        assert matrix.counts == confusion_matrix(*arrays, labels=[*labels, "other"])[:-1].tolist()
        per_label = zip(*precision_recall_fscore_support(*arrays, average=None, **options), strict=True)
        for scores, expected in zip(matrix.labels, per_label, strict=True):
            assert (scores.precision, scores.recall, scores.f1, scores.support) == pytest.approx(expected)
        means = [mean for mean, _, _ in estimate_macro_averages([[pair] for pair in pairs])]
        assert means == pytest.approx(precision_recall_fscore_support(*arrays, average="macro", **options)[:3])


def test_binary_scores_have_the_interval_of_a_pass_rate():
    generator = random.Random(2)
    for _ in range(100):
        tasks = [generator.choices([0, 1], k=generator.randint(1, 4)) for _ in range(generator.randint(1, 12))]
        rate = compute_pass_rate((sum(task), len(task)) for task in tasks)
        assert estimate_mean_score(tasks) == pytest.approx((rate.value, rate.low, rate.high))


def test_identical_repeats_do_not_narrow_an_interval():
    generator = random.Random(3)
    scores, pairs = [generator.random() for _ in range(20)], draw_pairs(generator, 30)
    once, repeated = ([[score] * repeats for score in scores] for repeats in (1, 10))
    assert estimate_mean_score(repeated) == pytest.approx(estimate_mean_score(once))
    once, repeated = (estimate_macro_averages([[pair] * repeats for pair in pairs]) for repeats in (1, 10))
    assert repeated == [pytest.approx(estimate) for estimate in once]


@pytest.mark.parametrize(("task_count", "min_f1_coverage"), [(5, 0.85), (40, 0.93)])
def test_intervals_cover_the_true_values(task_count, min_f1_coverage):
    generator, covered_means, covered_f1_scores = random.Random(4), 0, 0
    true_f1 = estimate_macro_averages([[pair] for pair in draw_pairs(generator, 20_000, "ab")])[2][0]
    for _ in range(300):
        difficulties = [generator.betavariate(2, 0.5) for _ in range(task_count)]
        _, low, high = estimate_mean_score(
            [[level * generator.uniform(0.8, 1) for _ in "abc"] for level in difficulties]
        )
        covered_means += low <= 0.8 * 0.9 <= high
        _, low, high = estimate_macro_averages([[pair] for pair in draw_pairs(generator, task_count, "ab")])[2]
        covered_f1_scores += low <= true_f1 <= high
    assert covered_means >= 0.93 * 300
    assert covered_f1_scores >= min_f1_coverage * 300


def detect_metric_alerts(generator, drop):
    def build_result(age, level):
        score = level + generator.uniform(-0.2, 0.2) - (0 if age else drop)
        return CellResult(age, scored=1, metrics={"tone": [score]})

    cells = {
        CellKey("suite", "case", str(row), "model", None): [build_result(age, 0.5 + row / 100) for age in range(10)]
        for row in range(20)
    }
    return detect_alerts([], cells, AlertSettings())


def test_metric_alert_fires_on_a_drop_and_not_on_noise():
    generator = random.Random(5)
    assert sum(bool(detect_metric_alerts(generator, 0)) for _ in range(100)) <= 1
    (alert,) = detect_metric_alerts(generator, 0.2)
    interval = f"({alert.metric.low:.3f} to {alert.metric.high:.3f})"
    assert format_alert(alert).startswith(f"The metric tone of model fell to {alert.value:.3f} {interval}")


def test_trend_of_precision_recall_and_f1_gives_each_cell_the_same_weight_on_both_sides():
    histories = [[("a", "b"), ("a", "a"), ("a", "a"), ("a", "a")], [("b", "b"), ("b", "b"), ("b", "a")], [("c", "c")]]
    cells = {
        CellKey("suite", "case", str(row), "model", None): [
            CellResult(age, labels={"accuracy": [pair]}) for age, pair in enumerate(history)
        ]
        for row, history in enumerate(histories)
    }
    comparisons = list(compare_classifications(cells))
    assert [item.name for item in comparisons] == ["precision", "recall", "f1"]
    assert [item.mean for item in comparisons] == pytest.approx([0.25, 0.5, 1 / 3])
    assert [item.earlier_mean for item in comparisons] == pytest.approx([5 / 6, 0.75, (0.8 + 2 / 3) / 2])
