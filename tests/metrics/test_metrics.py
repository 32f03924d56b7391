import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score, roc_curve

from advbench import InputError, metrics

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
