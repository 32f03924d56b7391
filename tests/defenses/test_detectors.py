import numpy as np
import pytest
from sklearn.covariance import EmpiricalCovariance

from advbench import metrics
from advbench.defenses.ood import DETECTORS, Mahalanobis, MaxSoftmax
from advbench.engine import Outputs

LABELS = np.arange(90) % 3


def batches(outputs, labels):
    parts = np.array_split(np.arange(len(labels)), 4)
    return lambda: ((outputs.take(rows), labels[rows]) for rows in parts)


def clusters(seed):
    features = 8 * np.eye(3, 5)[LABELS] + np.random.default_rng(seed).normal(size=(90, 5))
    return Outputs(features[:, :3], features)


@pytest.mark.parametrize("name", DETECTORS)
def test_outliers_score_higher(name):
    score = DETECTORS[name]().fit(batches(clusters(0), LABELS))
    far = np.tile([0, 0, 0, 40, 40.0], (5, 1))
    assert metrics.auroc(score(clusters(1)), score(Outputs(far[:, :3], far))) == 1


def test_mahalanobis_agrees_with_scikit_learn():
    fit, new = clusters(0), clusters(1)
    means = np.stack([fit.features[k::3].mean(axis=0) for k in range(3)])
    pooled = EmpiricalCovariance(assume_centered=True).fit(fit.features - means[LABELS])
    exact = np.min([pooled.mahalanobis(new.features - mean) for mean in means], axis=0)
    assert Mahalanobis().fit(batches(fit, LABELS))(new) == pytest.approx(exact, rel=1e-4)


def test_mahalanobis_is_finite_with_few_examples_and_a_constant_feature():
    features = np.random.default_rng(0).normal(size=(12, 16))
    features[:, 3] = 1
    outputs = Outputs(features[:, :2], features)
    assert np.isfinite(
        Mahalanobis().fit(batches(outputs.take(np.arange(6)), LABELS[:6] % 2))(outputs)
    ).all()


def test_maximum_softmax_orders_confidences_that_round_to_one():
    outputs = Outputs(np.float32([[3000, 0], [2000, 0], [50, 0], [0, 0]]), None)
    assert (np.diff(MaxSoftmax().fit(batches(outputs, LABELS[:4]))(outputs)) > 0).all()
