"""Two small CNNs, one of them adversarially trained, under five attacks."""

from itertools import count
from pathlib import Path

from advbench.data import load_data
from advbench.evaluation import evaluate
from advbench.report import write_report
from advbench.store.files import REPORT, load_run
from advbench.store.folder import staged
from advbench.store.results import Run
from advbench.studies.train import train

THREAT = "linf:0.2"
ATTACKS = ("fgsm", "pgd", "sgd", "saliency", "genetic:queries=500")
RECIPES = {"plain": None, "adversarial": THREAT}
EXAMPLES, EPOCHS = 200, 4


def demo(out: str | Path | None = None) -> tuple[list[Run], Path]:
    """Returns both runs and the joint report. By default it takes a new folder in `reports/`."""
    if out is None:
        names = (Path("reports", "demo" if index == 1 else f"demo-{index}") for index in count(1))
        out = next(name for name in names if not name.exists())
    with staged(out, (*RECIPES, REPORT)) as folder:
        training, test = load_data("digits:train"), load_data("digits:test").first(EXAMPLES)
        for recipe, threat in RECIPES.items():
            model = train(
                training, recipe=recipe, threat=threat, epochs=EPOCHS, out=folder / recipe
            )
            evaluate(
                model, test, threat=THREAT, attacks=ATTACKS, fit_data=training, out=folder / recipe
            )
        write_report([load_run(folder / recipe) for recipe in RECIPES], folder / REPORT)
    out = Path(out).expanduser()
    return [load_run(out / recipe) for recipe in RECIPES], out / REPORT
