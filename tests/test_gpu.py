"""A GPU against the CPU."""

import pytest
import torch
from support import tiny_clips, tiny_vit

from course_lib.training.evaluation import evaluate
from course_lib.training.hardware import Hardware
from course_lib.training.loading import build_model
from course_lib.training.loop import train

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.accelerator.is_available(), reason="there is no GPU"),
]


def test_loss_and_gradients_agree_with_the_cpu():
    recipe = tiny_vit(model__slots__initial="learned", model__top_down__quantize=False)
    features, results = torch.randn(4, 9, 64), []
    for hardware in (Hardware.choose("cpu"), Hardware.choose()):
        model = build_model(recipe, hardware).eval()
        loss = model(features.to(hardware.device)).losses["reconstruction"]
        loss.backward()
        results.append([loss, *(p.grad for p in model.parameters() if p.grad is not None)])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("crop", ["centre", "random"])
@pytest.mark.parametrize("tiny", [tiny_vit, tiny_clips])
def test_a_run_learns_and_can_be_scored_on_either_device(tmp_path, tiny, crop):
    run = train(tiny(steps=40, precision="auto", data__crop=crop), tmp_path / "run")
    assert run.history()[-1]["loss"] < 0.9 * run.history()[0]["loss"]
    on_gpu, on_cpu = evaluate(run.path), evaluate(run.path, device="cpu")
    assert on_gpu.baselines["grid"] == on_cpu.baselines["grid"]
    assert on_gpu.model["mbo"] == pytest.approx(on_cpu.model["mbo"], abs=0.1)
