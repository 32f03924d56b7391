"""Our verdict beside AutoAttack's: robust images, passes and wall time."""

import argparse
import json
import tempfile
from itertools import tee
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.common import Case, assets, header, isolated, row, timed


class Verdict(NamedTuple):
    robust: int
    forward: int
    backward: int
    seconds: float | None


def ours(case, attack, seed, on_torch=False):
    import advbench

    model, (x, y) = case.ours(), case.arrays()
    model = advbench.from_torch(case.theirs()[0]) if on_torch else model
    options = {"threat": case.threat, "attacks": attack, "seed": seed, "verdict_only": True}
    run, seconds = timed(advbench.evaluate, model, x, y, **options)
    return Verdict(int(run.robust.sum()), run.forward_passes, run.backward_passes, seconds)


def reference(case, seed):
    from pyautoattack import AutoAttack

    module, x, y = case.theirs()
    passes = [0, 0]

    def count_backward(gradient):
        passes[1] += len(gradient)

    def count(module, inputs, logits):
        passes[0] += len(logits)
        if logits.requires_grad:
            logits.register_hook(count_backward)

    hook = module.register_forward_hook(count)
    norm = {"linf": "Linf", "l2": "L2"}[case.threat.partition(":")[0]]
    attack = AutoAttack(module, norm=norm, eps=case.radius, seed=seed, device="cpu")
    (points, _), seconds = timed(attack.run_standard_evaluation, x, y, batch_size=250)
    hook.remove()
    robust = (module(x).argmax(1) == y) & (module(points).argmax(1) == y)
    return Verdict(int(robust.sum()), *passes, seconds)


def standard_cases():
    """Each with AutoAttack's stored verdict."""
    stored = [json.loads(path.read_text()) for path in sorted(assets().glob("baselines/*.json"))]
    return {
        Case(*(one[key] for key in Case._fields)): Verdict(
            one["robust"], one["forward"], one["backward"], None
        )
        for one in stored
    }


def train(data, examples, folder, options):
    import advbench

    advbench.train(
        advbench.load_data(assets() / "data" / data).first(examples), out=folder, **options
    )
    return str(folder)


def held_out_cases(folder):
    """Images, radii and models that played no part in choosing `auto`'s settings."""
    hardening = {"recipe": "adversarial", "threat": "linf:0.1", "epochs": 8}
    lenet = isolated(train, "fashion_mnist_test.npz", 2500, folder / "fashion_lenet_adv", hardening)
    mlp = isolated(
        train,
        "cifar10_train_1.npz",
        10_000,
        folder / "cifar10_mlp",
        {"network": "mlp", "learning_rate": 0.001},
    )
    return [
        Case("mnist_cnn_a_adv", "mnist_test.npz", "linf:0.25", 7000, 7400),
        Case("cifar10_cnn_a_adv", "cifar10_test.npz", "l2:0.4", 8000, 8400),
        Case("cifar10_kw_small_l2", "cifar10_test.npz", "linf:3/255", 9000, 9500),
        Case(lenet, "fashion_mnist_test.npz", "linf:0.12", 2600, 2900),
        Case(mlp, "cifar10_test.npz", "linf:1/255", 7000, 7600),
    ]


def compare(references, attack, seeds, on_torch):
    """`references` gives pairs of a case and AutoAttack's verdict. Ours runs once per seed."""
    header(
        "Model | Threat | Images | AutoAttack leaves | We leave | Its seconds | Ours | "
        "Sooner | Fewer forward | Fewer backward"
    )
    robust, ratios = [], []
    for case, theirs in references:
        runs = [isolated(ours, case, attack, seed, on_torch) for seed in seeds]
        seconds, forward, backward = (
            geometric_mean(getattr(run, field) for run in runs)
            for field in ("seconds", "forward", "backward")
        )
        robust.append([theirs.robust, *(run.robust for run in runs)])
        ratios.append(
            [
                theirs.seconds and theirs.seconds / seconds,
                theirs.forward / forward,
                theirs.backward / backward,
            ]
        )
        row(
            case,
            theirs.robust,
            _listed(robust[-1][1:]),
            _figure(theirs.seconds),
            _figure(seconds),
            *map(_times, ratios[-1]),
        )
    total, *totals = map(sum, zip(*robust, strict=True))
    means = (all(column) and geometric_mean(column) for column in zip(*ratios, strict=True))
    row("Sum, geometric mean | | ", total, _listed(totals), "", "", *map(_times, means))


def _listed(counts):
    return ", ".join(map(str, counts))


def _figure(value):
    return f"{value:.1f}" if value else "–"


def _times(ratio):
    return f"{ratio:.{2 if ratio < 10 else 0}f}×" if ratio else "–"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attack", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="one run of ours each")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of model names")
    parser.add_argument("--torch", action="store_true", help="also on the PyTorch modules")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--stored", action="store_true", help="do not rerun AutoAttack")
    source.add_argument("--held-out", action="store_true", help="other images, radii and models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stored = standard_cases()
        cases = held_out_cases(Path(folder)) if options.held_out else stored
        references = (
            (
                case,
                stored[case]
                if options.stored
                else isolated(reference, case, index if options.held_out else 0),
            )
            for index, case in enumerate(cases, 1)
            if any(part in case.model for part in options.only)
        )
        references, again = tee(references)
        compare(references, options.attack, options.seeds, on_torch=False)
        if options.torch:
            compare(again, options.attack, options.seeds[:1], on_torch=True)


if __name__ == "__main__":
    main()
