import numpy as np
import pytest

import advbench
from tests.helpers import linear_model


def test_exported_files_serve_as_data_and_keep_their_breaks(cnn, digits, tmp_path):
    options = {"threat": "linf:0.1", "attacks": "pgd"}
    run = advbench.evaluate(cnn, digits.first(40), out=tmp_path, export=["png", "npz"], **options)
    for export in run.exports.values():
        saved = advbench.load_data(tmp_path / export["path"])
        again = advbench.evaluate(cnn, saved, threat="linf:0", check=False)
        assert again.clean_accuracy == export["accuracy"] < 0.9
        assert export["breaks"] == run.broken.sum() > 4 * len(export["lost"])
    assert "Scored again from export/images" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("radius", "lost"), [("0.4/255", [0]), ("2/255", [])])
def test_a_break_finer_than_8_bits_is_repaired_or_reported_lost(radius, lost, tmp_path):
    model = linear_model([[0, 1]], [0, -100.3 / 255])
    run = advbench.evaluate(
        model,
        np.full((1, 1, 1, 1), 100, np.uint8),
        [0],
        threat=f"linf:{radius}",
        attacks="bim:step_size=0.35/255",
        verdict_only=True,
        out=tmp_path,
        export="png",
    )
    assert run.adversarial.item() * 255 == pytest.approx(100.35)
    assert run.exports["png"]["lost"] == lost
    assert advbench.load_data(tmp_path / "export/images").x[0].item() == (100 if lost else 101)


@pytest.mark.parametrize(("export", "message"), [("png", "Export npz"), ("jpg", "Unknown export")])
def test_an_unfit_format_is_refused_before_the_run(export, message, tmp_path):
    with pytest.raises(advbench.InputError, match=message):
        advbench.evaluate(
            linear_model([[0, 1]], [0, 0]), [[0.5]], [1], threat="l2:1", out=tmp_path, export=export
        )
