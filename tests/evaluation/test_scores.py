import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

import advbench
from advbench import metrics
from tests.helpers import Linear


def test_scores_describe_the_returned_points():
    case = Linear(examples=60)
    result = case.evaluate(threat="linf:0.03", attacks="pgd")["pgd"]
    clean, attacked = (
        softmax(case.logits(x).astype(float), 1) for x in (case.x, result.adversarial)
    )
    assert result.calibration.ece == pytest.approx(metrics.ece(attacked, case.y), abs=1e-5)
    assert result.calibration.nll == pytest.approx(log_loss(case.y, attacked), abs=1e-5)
    scores = -np.concatenate([clean, attacked]).max(axis=1)
    assert result.ood["msp"].auroc == pytest.approx(
        roc_auc_score([0] * 60 + [1] * 60, scores), abs=1e-3
    )


def wide_features(case):
    return advbench.from_function(lambda x: (case.logits(x), x.reshape(len(x), -1)))


@pytest.mark.parametrize("fitting", ["cross", "overlapping"])
def test_a_detector_never_scores_what_it_was_fitted_on(fitting):
    # With more features than examples, fitted examples would look far more familiar than new ones.
    case = Linear(shape=(200,), examples=180)
    (x, fresh, _), y = np.split(case.x, 3), case.y[:60]
    apart = np.r_[0:60, 120:180]
    run = advbench.evaluate(
        wide_features(case),
        x,
        y,
        threat="linf:0",
        attacks="genetic",
        outliers={"same": fresh},
        fit_data=None if fitting == "cross" else (case.x[apart], case.y[apart]),
    )
    assert run.outliers["same"]["mahalanobis"].auroc == pytest.approx(0.5, abs=0.15)
    assert ("cross-fitted" if fitting == "cross" else "60 separate") in run.setup["detectors"]


@pytest.mark.parametrize("examples", [1, 2, 3])
def test_a_tiny_set_is_scored_as_far_as_it_can_be(examples, tmp_path):
    run = Linear(examples=examples).evaluate(threat="linf:0.1", attacks="fgsm", out=tmp_path)
    assert set(run["fgsm"].ood) == ({"msp", "mahalanobis"} if examples > 2 else {"msp"})
