import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score, roc_curve

from advbench import InputError, metrics
from advbench.metrics.bins import equal_mass
from tests.helpers import extra

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=30)


def two_class_ece(right, wrong, bins):
    confidence = np.array([*right, *wrong])
    labels = [0] * len(right) + [1] * len(wrong)
    return metrics.ece(np.stack([confidence, 1 - confidence], axis=1), labels, bins)


def test_ece_by_hand():
    right, wrong = [0.58, 0.64, 0.70, 0.78, 0.83, 0.85], [0.51, 0.63, 0.92]
    assert two_class_ece(right, wrong, 5) == pytest.approx(0.94 / 9)


def test_full_confidence_falls_into_the_last_bin():
    assert two_class_ece([0.92], [1.0], 10) == pytest.approx(0.46)


def test_nll_by_hand():
    assert metrics.nll([[0.5, 0.5], [0.75, 0.25]], [0, 1]) == pytest.approx(np.log(8) / 2)


def test_logits_are_not_taken_for_probabilities():
    with pytest.raises(InputError, match="softmax"):
        metrics.ece([[3.0, -1.0]], [0])


def test_large_scores_are_not_squashed():
    assert metrics.auroc([100, 101], [102, 103]) == 1
    assert metrics.auroc([102, 103], [100, 101]) == 0


def test_fpr_depends_on_which_class_is_positive():
    inliers, outliers = np.arange(1, 101), [50.5] * 10 + [200] * 90
    assert metrics.fpr_at_tpr(inliers, outliers) == 0.5
    assert metrics.fpr_at_tpr(inliers, outliers, positive="inlier") == 0.1


@given(scores, scores, st.sampled_from([0.5, 0.8, 0.95, 1]))
def test_auroc_and_fpr_agree_with_scikit_learn(inliers, outliers, recall):
    truth, both = [0] * len(inliers) + [1] * len(outliers), inliers + outliers
    assert metrics.auroc(inliers, outliers) == pytest.approx(roc_auc_score(truth, both))
    fpr, tpr, _ = roc_curve(truth, both, drop_intermediate=False)
    assert metrics.fpr_at_tpr(inliers, outliers, recall) == pytest.approx(fpr[tpr >= recall][0])


@given(st.integers(0, 50), st.integers(1, 50))
def test_the_interval_agrees_with_scipy(hits, misses):
    exact = binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert metrics.wilson_interval(hits, hits + misses) == pytest.approx(tuple(exact), abs=1e-9)


def test_the_other_top_label_measures_by_hand():
    confidence = np.array([0.58, 0.64, 0.70, 0.78, 0.83, 0.85, 0.51, 0.63, 0.92])
    probabilities, labels = np.c_[confidence, 1 - confidence], np.array([0] * 6 + [1] * 3)
    assert metrics.mce(probabilities, labels, 5) == pytest.approx(0.2)
    assert equal_mass(confidence, labels == 0)(3).ece == pytest.approx(0.24444, abs=1e-5)
    # Two bins hold 3 of 5 and 3 of 4; with three, accuracy falls from 1 to 2/3.
    assert metrics.ece_sweep(probabilities, labels) == pytest.approx((0.06 + 0.38) / 9)


def predictions(seed, count=300, classes=4):
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(count, classes))
    return logits, (logits / 2 + random.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("threshold", [-1, 0.01])
def test_adaptive_errors_follow_their_definition(threshold):
    logits, labels = predictions(0)
    gaps = []
    for k, column in enumerate(softmax(logits, 1).T):
        ranked = [row for row in np.argsort(column) if column[row] > threshold]
        gaps += [
            abs(np.mean(labels[at] == k) - column[at].mean()) for at in np.array_split(ranked, 15)
        ]
    measure = metrics.ace if threshold < 0 else metrics.tace
    assert measure(softmax(logits, 1), labels) == pytest.approx(np.mean(gaps))


@given(st.integers(0, 99), st.integers(1, 40))
def test_no_measure_depends_on_the_order_of_ties(seed, count):
    logits, labels = predictions(seed, count)
    probabilities = softmax(np.sign(logits), 1)
    for measure in ("ece", "mce", "ece_sweep", "classwise_ece", "ace", "tace", "brier"):
        forth, back = (getattr(metrics, measure)(probabilities[::k], labels[::k]) for k in (1, -1))
        assert 0 <= forth == pytest.approx(back)


def test_brier_and_classwise_ece_agree_with_scikit_learn():
    logits, labels = predictions(1)
    probabilities, errors = softmax(logits, 1), []
    for k, column in enumerate(probabilities.T):
        true, said = calibration_curve(labels == k, column, n_bins=15)
        sizes = np.histogram(column, 15, (0, 1))[0]
        errors.append(np.average(abs(true - said), weights=sizes[sizes > 0]))
    assert metrics.classwise_ece(probabilities, labels) == pytest.approx(np.mean(errors))
    assert metrics.brier(probabilities, labels) == pytest.approx(
        brier_score_loss(labels, probabilities)
    )


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("measure", "norm"), [(metrics.ece, "l1"), (metrics.mce, "max")])
def test_binned_errors_agree_with_torchmetrics(measure, norm, tied):
    peer, torch = extra("torchmetrics.functional"), extra("torch")
    logits, labels = predictions(2)
    probabilities = softmax((logits.round() if tied else logits) / 2, 1).astype(np.float32)
    given = map(torch.tensor, (probabilities, labels))
    expected = peer.calibration_error(*given, "multiclass", 15, norm, 4)
    assert measure(probabilities, labels) == pytest.approx(float(expected), abs=1e-5)


@given(scores, scores)
def test_aupr_and_the_roc_curve_agree_with_scikit_learn(inliers, outliers):
    truth, both = [0] * len(inliers) + [1] * len(outliers), inliers + outliers
    assert metrics.aupr(inliers, outliers) == pytest.approx(average_precision_score(truth, both))
    exact = roc_curve(truth, both, drop_intermediate=False)[:2]
    assert np.allclose(metrics.roc(inliers, outliers), exact)


def test_the_temperature_is_the_one_that_made_the_labels_and_scales_with_the_logits():
    logits, labels = predictions(3, 20_000)
    found = metrics.fit_temperature(logits, labels)
    assert found == pytest.approx(2, rel=0.03)
    assert metrics.fit_temperature(3 * logits + 7, labels) == pytest.approx(3 * found)
    masked = np.c_[logits, np.full(len(logits), -np.inf)]
    assert metrics.fit_temperature(masked, labels) == pytest.approx(found)
    with pytest.raises(InputError, match="all right"):
        metrics.fit_temperature(logits, logits.argmax(axis=1))


def test_the_bootstrap_interval_of_a_mean_is_the_normal_one():
    values = np.random.default_rng(0).normal(5, 1, 400)
    ends = values.mean() + 1.96 * values.std() / 20 * np.array([-1, 1])
    assert metrics.bootstrap_interval(np.mean, values, draws=2000) == pytest.approx(ends, abs=0.01)
