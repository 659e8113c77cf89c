"""Takes each recipe's step on CUDA tensors that hold no data, and so needs no GPU.

It fails on a tensor on the wrong device, on anything that makes the host wait, and on a graph
break. torch's backward pass does need a GPU, so it is left out: the optimisers get zero gradients.
This is a script, because fake tensors change how the whole process treats CUDA.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from course_lib.extras import merging
from course_lib.settings import assign, flatten
from course_lib.training import Hardware, Trainer, build_model
from course_lib.training.loop import Objective
from course_lib.training.recipes import CATALOGUE

CPU = Hardware.choose("cpu", "fp32")


class NoTransfers(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default):
            assert result.device.type == args[-1 if function._schema.is_mutable else 0].device.type
        return result


def repeats(recipe):
    """The settings that only say how often the same code runs."""
    names = (".blocks", ".iterations", "encoder.layers")
    return {key: x for key, x in flatten(recipe).items() if key.endswith(names)}


def distinct_recipes():
    """Recipes that differ only in their sizes run the same code."""
    recipes = {}
    for recipe in (entry.recipe for entry in CATALOGUE.values()):
        settings = flatten(recipe.model) | flatten(recipe.optimiser)
        kinds = [(k, bool(x) if type(x) in (int, float) else x) for k, x in settings.items()]
        if recipe.model.encoder.kind == "vit":
            encoder = {"name": "test_vit", "pretrained": False}
            encoder |= {"components": 16} if recipe.model.encoder.components else {}
            recipe = assign(recipe, {f"model.encoder.{key}": x for key, x in encoder.items()})
            recipe = assign(recipe, {"model.image_size": 48})
        recipe = assign(recipe, {key: min(x, 2) for key, x in repeats(recipe).items()})
        recipes.setdefault(str([kind for kind in kinds if kind[0] != "encoder.name"]), recipe)
    return list(recipes.values())


def any_regions(distances, count):
    """Stands in for merging, which is known to wait: it runs on the host, and is not compiled."""
    return distances[:, :1].expand(-1, count, -1).float()


def batch_for(model, medium, device):
    shape = (model.backbone.side**2, model.backbone.width)
    if medium == "image":
        return {"features": torch.randn(1, *shape, device=device)}
    return {name: torch.randn(1, 2, *shape, device=device) for name in ("features", "keys")}


@contextmanager
def on_fake_cuda(model):
    def backward(loss):
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None

    torch.__future__.set_overwrite_module_params_on_conversion(True)
    with (
        FakeTensorMode(allow_non_fake_inputs=True) as mode,
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch("torch.cuda.is_bf16_supported", lambda: True),
        patch.object(Hardware, "seed"),
        patch.object(torch.Tensor, "backward", backward),
    ):
        model._apply(lambda tensor: torch.empty_like(mode.from_tensor(tensor), device="cuda"))
        yield


def fake_step(recipe, precision, spoil=lambda *_: None):
    model = build_model(recipe, CPU)
    model.encoder.register_forward_hook(spoil)
    with on_fake_cuda(model):
        trainer = Trainer(model, recipe, Hardware(torch.device("cuda", 0), precision))
        assert trainer.scaler.scaler.is_enabled() == (precision == "fp16")
        batch = batch_for(model, recipe.medium, "cuda")
        with NoTransfers():
            losses = trainer.step(batch)
    assert all(loss.is_cuda and loss.dtype == torch.float32 for loss in losses.values())


def trace(recipe, spoil=lambda *_: None):
    torch.compiler.reset()
    model = build_model(recipe, CPU)
    model.encoder.register_forward_hook(spoil)
    if model.quantizer is not None:
        model.quantizer.updates_itself = False
    objective = torch.compile(Objective(model), backend="eager", fullgraph=True)
    objective(batch_for(model, recipe.medium, "cpu"))


def must_fail(check, *arguments):
    try:
        check(*arguments)
    except (RuntimeError, AssertionError):
        return
    raise SystemExit(f"{check.__name__} has missed a planted fault")


if __name__ == "__main__":
    recipes, merging.merge = distinct_recipes(), any_regions
    must_fail(trace, recipes[0], lambda _, __, x: x if x.sum() > 0 else -x)
    for recipe in recipes:
        trace(recipe)
    for recipe in recipes:
        for precision in ("bf16", "fp16"):
            fake_step(recipe, precision)
        print(recipe.name, flush=True)
    for fault in (
        lambda _, __, x: x + torch.ones(x.shape),
        lambda _, __, x: x * x.sum().item(),
        lambda _, __, x: (x.cpu(), x)[1],
    ):
        must_fail(fake_step, recipes[0], "bf16", fault)
