"""The table that sets defences side by side."""

from collections.abc import Mapping

from advbench.report.wording import fixed, percent
from advbench.store.results import Run


def comparison(runs: Mapping[str, Run]) -> tuple[list[str], dict[str, list[str]]]:
    """The titles of the columns, and each defence's cells."""
    rows = {name: _cells(run) for name, run in runs.items()}
    titles = max((list(cells) for cells in rows.values()), key=len)
    return titles, {
        name: [cells.get(title, "–") for title in titles] for name, cells in rows.items()
    }


def _cells(run: Run) -> dict[str, str]:
    cells = {"clean": percent(run.clean_accuracy)}
    cells |= {one.name: percent(one.robust_accuracy) for one in run.blind if one.name == "naive"}
    cells |= {"verdict": percent(run.robust_accuracy), "certified": percent(run.certified_accuracy)}
    if run.clean.calibration is not None:
        cells["ECE"] = fixed(run.clean.calibration.ece)
        # A model that was trained for a score is judged by it.
        detector = next(
            (one for one in ("rotation", "disagreement", "msp") if one in run.clean.ood),
            next(iter(run.clean.ood)),
        )
        strongest = min(run.blind, key=lambda result: result.robust_accuracy)
        sets = {"attacked": strongest.ood} | run.outliers
        cells |= {f"AUROC {name}": fixed(found[detector].auroc) for name, found in sets.items()}
        cells["by"] = detector
    seconds = (run.setup["training"] or {}).get("seconds")
    return cells | {"training seconds": "–" if seconds is None else f"{seconds:.0f}"}
