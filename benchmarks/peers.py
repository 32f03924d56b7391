"""torchattacks, Foolbox and ART behind one signature: (module, x, y, ...) to attacked points."""

import numpy as np
import torch

from benchmarks.common import timed


def _art_model(module, x):
    from art.estimators.classification import PyTorchClassifier

    return PyTorchClassifier(
        module, torch.nn.CrossEntropyLoss(), x.shape[1:], 10, clip_values=(0, 1), device_type="cpu"
    )


def torchattacks_pgd(module, x, y, radius, steps):
    import torchattacks

    return torchattacks.PGD(module, radius, radius / 4, steps)(x, y)


def foolbox_pgd(module, x, y, radius, steps):
    import foolbox

    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps)
    return attack.run(foolbox.PyTorchModel(module, (0, 1), "cpu"), x, y, epsilon=radius)


def art_pgd(module, x, y, radius, steps):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch as Attack

    options = {"max_iter": steps, "num_random_init": 1, "batch_size": len(x), "verbose": False}
    attack = Attack(_art_model(module, x), np.inf, radius, radius / 4, **options)
    return torch.from_numpy(attack.generate(x.numpy(), y.numpy()))


def torchattacks_saliency(module, x, target, share):
    import torchattacks

    attack = torchattacks.JSMA(module, theta=1.0, gamma=share)
    attack.set_mode_targeted_by_label(quiet=True)
    return attack(x, target)


def art_saliency(module, x, target, share):
    from art.attacks.evasion import SaliencyMapMethod

    attack = SaliencyMapMethod(_art_model(module, x), 1.0, share, len(x), verbose=False)
    return torch.from_numpy(attack.generate(x.numpy(), np.eye(10)[target]))


def foolbox_genetic(module, x, target, radius, steps):
    import foolbox

    attack, goal = foolbox.attacks.GenAttack(steps=steps), foolbox.TargetedMisclassification(target)
    with torch.no_grad():
        return attack.run(foolbox.PyTorchModel(module, (0, 1), "cpu"), x, goal, epsilon=radius)


def in_batches(peer, size, module, x, y, *settings):
    batches = zip(x.split(size), y.split(size), strict=True)
    return torch.cat([peer(module, *batch, *settings) for batch in batches]).detach()


def fastest(peers, sizes, module, x, y, *settings):
    """The peer and the batch size that take the least time per example on a short trial."""
    for peer in peers:
        peer(module, x[:2], y[:2], *settings)  # Pays for its imports.

    def cost(choice):
        peer, size = choice
        return timed(peer, module, x[:size], y[:size], *settings)[1] / len(x[:size])

    choices = [(peer, size) for peer in peers for size in sizes]
    finalists = sorted(choices, key=cost)[:3]
    return min(finalists, key=lambda choice: min(cost(choice), cost(choice)))
