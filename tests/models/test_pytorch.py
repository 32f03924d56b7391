import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import advbench
from tests.helpers import Linear

torch = pytest.importorskip("torch", reason="PyTorch is an extra")
nn = torch.nn

CASE = Linear()


class Wrapped(nn.Module):
    """The linear model of `CASE` on channels-first images, between two functions."""

    def __init__(self, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.before, self.after, self.dense = before, after, nn.Linear(32, 4)
        self.dense.load_state_dict({"weight": torch.tensor(CASE.w.T), "bias": torch.tensor(CASE.b)})

    def forward(self, x):
        return self.after(self.dense(self.before(x).permute(0, 2, 3, 1).flatten(1)))


@pytest.mark.parametrize(
    "name", ["fgsm", "pgd", "sgd", "saliency", "genetic:queries=30", "apgd:steps=3"]
)
def test_an_attack_finds_the_same_points_as_on_jax(name):
    options = {"threat": "linf:0.02", "attacks": name, "check": False}
    mean, std = [0.1, 0.0], [1.2, 0.8]
    models = [model.normalised(mean, std) for model in (advbench.from_torch(Wrapped()), CASE.model)]
    theirs, ours = (CASE.evaluate(model, **options).adversarial for model in models)
    assert not np.array_equal(ours, CASE.x)
    assert theirs == pytest.approx(ours, abs=1e-4)


@pytest.mark.parametrize(
    ("module", "symptom"),
    [
        (Wrapped(after=lambda z: (1000 * z).softmax(1)), "final softmax"),
        (Wrapped(after=torch.Tensor.detach), "masked"),
        (Wrapped(before=lambda x: (x * 4096).round() / 4096), "masked"),
        (Wrapped(before=lambda x: (x.add_(1) - 1).relu_()), "Audit"),
    ],
)
def test_auto_is_exact_on_a_masked_module(module, symptom):
    radius = CASE.splitting_radius("linf")
    run = CASE.evaluate(advbench.from_torch(module), threat=f"linf:{radius}", verdict_only=True)
    assert np.array_equal(run.robust, CASE.distances("linf") > radius)
    assert symptom in " ".join(run.notes + run["auto"].notes)


def test_the_soft_relu_has_the_slope_that_it_has_in_jax():
    from advbench.models.rewrite import Relaxation, rewritten

    x, relaxation = CASE.x[:2, 0, :, 0] - 0.5, Relaxation(np.float32([0.3, 0]), np.ones(2))
    model = advbench.from_torch(nn.ReLU(inplace=True))
    _, pull_back = model.function.apply.pull(model.params, x, relaxation)
    exact = jax.grad(lambda x: rewritten(jax.nn.relu, x, relaxation).sum())(x)
    assert pull_back(np.ones_like(x)) == pytest.approx(np.asarray(exact), abs=1e-6)


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Linear(12, 4)

    def forward(self, x):
        x = nn.functional.dropout(self.norm(self.conv(x)), 0.5, self.training)
        return {"logits": self.fc(x.view(len(x), -1))}


def predictions(module):
    return module.eval()(torch.tensor(CASE.x).permute(0, 3, 1, 2).contiguous())["logits"].argmax(1)


def test_a_module_in_training_mode_is_evaluated_and_left_as_it_was():
    torch.manual_seed(0)
    module = Viewing()
    y = predictions(module)
    before = {key: value.clone() for key, value in module.train().state_dict().items()}
    run = advbench.evaluate(module, torch.tensor(CASE.x), y, threat="linf:0.3", attacks="pgd")
    assert (run.clean_accuracy, run.notes) == (1, [])
    assert "features" in run.setup["detectors"]
    assert module.training
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())


@pytest.mark.parametrize(("layer", "width"), [(None, 32), ("dense", 4)])
def test_features_come_from_the_named_layer_or_before_the_last(layer, width):
    model = advbench.from_torch(Wrapped(), features=layer)
    assert model.function.raw(model.params, CASE.x)[1].shape == (24, width)


def test_a_mistyped_layer_is_refused():
    with pytest.raises(advbench.InputError, match="Did you mean 'dense'"):
        CASE.evaluate(advbench.from_torch(Wrapped(), features="dens"), threat="linf:0.1")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "net.py").write_text("import torch\nnet = torch.nn.Linear(2, 2, bias=False)\n")
    return f"{tmp_path}/net.py:net"


def test_a_checkpoint_from_data_parallel_loads(source, tmp_path):
    torch.save({"epoch": 3, "state_dict": {"module.weight": torch.eye(2)}}, tmp_path / "net.pt")
    assert torch.equal(advbench.load_model(source, tmp_path / "net.pt").params.weight, torch.eye(2))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (nn.Linear(2, 2), "never loaded"),
        ({"weight": torch.eye(3)}, "does not fit"),
        ({}, "Missing"),
    ],
)
def test_a_pickled_or_unfitting_checkpoint_is_refused(saved, message, source, tmp_path):
    torch.save(saved, tmp_path / "net.pt")
    with pytest.raises(advbench.InputError, match=message):
        advbench.load_model(source, tmp_path / "net.pt")


IMAGES = torch.rand(12, 3, 6, 5, generator=torch.Generator().manual_seed(0))
PAIRS = torch.utils.data.TensorDataset(IMAGES, torch.arange(12) % 2)


@pytest.mark.parametrize(
    "arguments",
    [
        (IMAGES.clone().requires_grad_(), PAIRS.tensors[1]),
        (IMAGES.numpy(), PAIRS.tensors[1]),
        (PAIRS,),
        (torch.utils.data.DataLoader(PAIRS, 5),),
    ],
)
def test_tensors_and_data_sets_may_be_channels_first(arguments, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 2, (6, 5)), nn.Flatten())
    options = {"threat": "linf:0.1", "attacks": "fgsm"}
    expected = advbench.evaluate(module, IMAGES.movedim(1, -1), PAIRS.tensors[1], **options)
    run = advbench.evaluate(module, *arguments, out=tmp_path, export=["png", "npz"], **options)
    points = np.moveaxis(run.adversarial, 1, -1) if len(arguments) == 2 else run.adversarial
    assert np.array_equal(points, expected.adversarial)
    assert run.exports["npz"]["accuracy"] == run.robust_accuracy < run.clean_accuracy


@given(*[st.tuples(st.integers(*ends), st.integers(*ends)) for ends in ((7, 12), (1, 7), (0, 4))])
def test_the_faster_gradients_are_pytorchs_own(size, kernel, padding):
    module = nn.Sequential(nn.Conv2d(3, 2, kernel, 2, padding), nn.BatchNorm2d(2)).eval()
    module[1].weight.data, module[1].running_var = torch.tensor([[-2, 0.5], [3, 0.7]])
    x = torch.rand(2, 3, *size, requires_grad=True)
    model, images = advbench.from_torch(module), x.detach().movedim(1, -1).numpy()
    host, _ = model.function.apply.examine(model.params, images)
    scores, pull_back = host.pull(model.params, images, None)
    (exact,) = torch.autograd.grad((module(x) ** 2).sum() / 2, x)
    assert host.faster is not None
    assert pull_back(scores) == pytest.approx(exact.movedim(1, -1).numpy(), abs=1e-4)


class Reusing(nn.Module):
    """Its convolution feeds more than the batch normalisation, so the two cannot be folded."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 2, (6, 5)), nn.BatchNorm2d(2)
        self.norm.running_var *= 9

    def forward(self, x):
        return (self.norm(x := self.conv(x)) + x).flatten(1)


def test_a_faster_form_that_changes_the_outputs_is_not_used():
    model = advbench.from_torch(Reusing())
    assert (
        model.function.apply.examine(model.params, IMAGES.movedim(1, -1).numpy())[0].faster is None
    )


def test_a_short_image_of_many_channels_is_not_taken_for_channels_first():
    module = nn.Sequential(nn.Conv2d(5, 2, (3, 6)), nn.Flatten())
    y = module(IMAGES.movedim(-1, 1)).argmax(1)
    assert advbench.evaluate(module, IMAGES, y, threat="linf:0").clean_accuracy == 1
