import numpy as np
import pytest
from PIL import Image

import advbench
from tests.helpers import extra, save_images

torch, timm = extra("torch"), extra("timm")


def test_a_fine_tuned_checkpoint_runs_with_the_architectures_own_preprocessing(command, tmp_path):
    torch.manual_seed(0)
    module = timm.create_model("test_vit", num_classes=3).eval()
    torch.save({"model": module.state_dict()}, "tuned.pth")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=module))
    images = np.random.default_rng(0).integers(256, size=(4, 50, 70, 3), dtype=np.uint8)
    logits = module(torch.stack([transform(Image.fromarray(one)) for one in images])).detach()
    order = logits.argmax(1).argsort(stable=True)
    save_images(tmp_path / "photos", images[order], logits.argmax(1)[order].tolist())
    status, _, error = command(
        "eval --model test_vit --weights tuned.pth --data photos --threat linf:8/255 "
        "--attack fgsm --features blocks.2 --out run"
    )
    assert (status, error) == (0, "")
    confidence = advbench.load_run("run").clean.table["confidence"]
    assert confidence == pytest.approx(logits.softmax(1).amax(1)[order].numpy(), abs=1e-3)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(advbench.InputError, match="Did you mean 'vit_tiny_patch16_224'"):
        advbench.load_model("vit_tiny_patch16_242")
