"""Standard AutoAttack (Croce and Hein 2020), the reference that papers report."""

from dataclasses import dataclass

import numpy as np

from advbench.attacks import APGD, FAB, Problem, Square
from advbench.engine import Engine
from advbench.strategies.base import Hunt, Strategy

STAGES = (APGD(loss="ce"), APGD(loss="targeted"), FAB(), Square(rescale=False))


@dataclass(frozen=True)
class AutoAttack(Strategy):
    """APGD on cross-entropy, targeted APGD, FAB-T and Square, each on the survivors of the last.

    Unless only the verdict is wanted, the first stage spends its whole budget on every example.
    """

    name = "autoattack"
    can_target = False

    def prepare(self, engine: Engine, problems: Problem) -> None:
        for stage in STAGES:
            engine.prepare(stage, problems)

    def work(self, problems: Problem, offers: tuple[str, ...]) -> float:
        return sum(stage.work(problems, offers) for stage in STAGES)

    def run(self, hunt: Hunt) -> None:
        hunt.attack(STAGES[0], np.arange(len(hunt.problems.x)), hunt.verdict_only)
        for stage in STAGES[1:]:
            hunt.attack(stage, hunt.survivors)
