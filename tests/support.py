"""Small recipes and comparisons that several test files use."""

from pathlib import Path

import pytest
import torch

from course_lib.training.monitor import Monitor
from course_lib.training.recipes import get_recipe

ROOT = Path(__file__).parents[1]
LESSONS = [path for path in sorted(ROOT.glob("notebooks/*.ipynb")) if not "11" < path.name < "16"]
SOLUTIONS = sorted((ROOT / "solutions").glob("*/*.ipynb"))
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real sample data is absent")

TINY_PIXELS = {
    "steps": 6,
    "precision": "fp32",
    "data.train_scenes": 8,
    "data.validation_scenes": 6,
    "optimiser.batch_size": 4,
    "optimiser.warmup_steps": 2,
}
TINY_VIT = TINY_PIXELS | {
    "model.image_size": 48,
    "model.encoder.name": "test_vit",
    "model.encoder.pretrained": False,
    "model.encoder.components": 8,
    "model.top_down.codes": 40,
    "model.top_down.revive_after": 2,
    "evaluation.image_size": None,
    "evaluation.mask_size": 32,
}
SMALL_PAPER_MODEL = """
    model.image_size=48 model.encoder.name=test_vit model.encoder.pretrained=false
    model.encoder.hidden=16 model.slots.width=16 model.slots.mlp_width=16 model.top_down.codes=9
    model.decoder.width=64 model.decoder.blocks=2
"""
TINY_CLIPS = TINY_PIXELS | {
    "model.image_size": 48,
    "model.encoder.name": "test_vit",
    "model.encoder.pretrained": False,
    "model.encoder.components": 8,
    "data.train_scenes": 3,
    "data.validation_scenes": 2,
    "optimiser.batch_size": 2,
    "evaluation.image_size": None,
    "evaluation.mask_size": 32,
}
SMALL_VIDEOSAUR = """
    model.image_size=48 model.encoder.name=test_vit model.encoder.pretrained=false
    model.encoder.hidden=16 model.slots.width=16 model.decoder.width=16
"""


def tiny_clips(**changes):
    return get_recipe("moving-study", TINY_CLIPS | dotted(changes))


def tiny_pixels(**changes):
    return get_recipe("shapes-quick", TINY_PIXELS | dotted(changes))


def tiny_vit(**changes):
    return get_recipe("things-study", TINY_VIT | dotted(changes))


def dotted(changes):
    return {key.replace("__", "."): value for key, value in changes.items()}


def arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def scrambled(module):
    """In float64, with no weight left at a special value that could hide a mistake."""
    module = module.double()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return module


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_values_and_gradients(actual, expected, leaves):
    """Each of `actual` and `expected` is a sequence of tensors computed from `leaves`."""
    actual, expected, leaves = list(actual), list(expected), list(leaves)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    directions = [torch.randn_like(output) for output in actual]
    gradients = [
        torch.autograd.grad(outputs, leaves, directions, materialize_grads=True, retain_graph=True)
        for outputs in (actual, expected)
    ]
    assert any(gradient.abs().max() > 1e-6 for gradient in gradients[1])
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-9)


class Recorder(Monitor):
    """Keeps what is said, and can interrupt the run as Ctrl-C would."""

    def __init__(self, stop_at=None):
        self.lines, self.stop_at = [], stop_at

    def say(self, message):
        self.lines.append(message)

    def update(self, history, preview):
        if preview:
            preview()
        if history[-1]["step"] == self.stop_at:
            raise KeyboardInterrupt

    @property
    def text(self):
        return "\n".join(self.lines)
