"""A model with its optimiser: one training step, and the state that resuming needs."""

import math
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

from course_lib.training.allocator import keep_freed_memory
from course_lib.training.hardware import Hardware
from course_lib.training.loading import Model, load_weights, trained_weights
from course_lib.training.recipe import Recipe

OPTIMISER = "optimiser."
UPDATE = (
    "predictor.",
    *(
        f"grouping.slot_attention.{part}."
        for part in ("norm_inputs", "norm_slots", "to_value", "gru", "mlp")
    ),
)


def learning_rate(recipe: Recipe, step: int) -> float:
    """For the step that follows `step` finished ones."""
    peak, warmup = recipe.optimiser.learning_rate, recipe.optimiser.warmup_steps
    if step < warmup:
        return peak * (step + 1) / warmup
    if recipe.optimiser.half_life is not None:
        return peak * 0.5 ** ((step - warmup) / recipe.optimiser.half_life)
    return peak * (1 + math.cos(math.pi * (step - warmup) / (recipe.steps - warmup))) / 2


class Learner:
    def __init__(self, model: Model, recipe: Recipe, hardware: Hardware) -> None:
        self.model, self.recipe, self.hardware = model, recipe, hardware
        trained = {n: p for n, p in model.named_parameters() if p.requires_grad}
        update = {n: p for n, p in trained.items() if n.startswith(UPDATE)}
        others = {n: p for n, p in trained.items() if n not in update}
        self.parameters = update | others  # in the optimiser's order
        groups = [
            {"params": list(update.values()), "share": recipe.optimiser.update_rate},
            {"params": list(others.values()), "share": 1.0},
        ]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, recipe.optimiser.beta2), fused=True)
        self.steps_done = 0
        if hardware.device.type == "cpu":
            keep_freed_memory()

    def step(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns the losses as tensors: reading one would make a GPU wait."""
        # Each step has its own seed, so a resumed run draws what an unbroken one would have.
        self.hardware.seed(hash((self.recipe.seed, self.steps_done)) % 2**63)
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * learning_rate(self.recipe, self.steps_done)
        self.optimiser.zero_grad()
        with self.hardware.autocast():
            losses = self.model(**batch).losses
        torch.stack(list(losses.values())).sum().backward()
        if self.recipe.optimiser.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(
                self.parameters.values(), self.recipe.optimiser.clip_norm
            )
        self.optimiser.step()
        self.steps_done += 1
        return {name: loss.detach() for name, loss in losses.items()}

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{OPTIMISER}{name}.{kind}": value
            for name, parameter in self.parameters.items()
            for kind, value in self.optimiser.state[parameter].items()
        }
        return trained_weights(self.model) | moments

    def restore(self, state: dict[str, Tensor], steps_done: int, file: Path) -> None:
        load_weights(
            self.model, {k: v for k, v in state.items() if not k.startswith(OPTIMISER)}, file
        )
        moments: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            if key.startswith(OPTIMISER):
                name, _, kind = key.removeprefix(OPTIMISER).rpartition(".")
                moments[name][kind] = value
        by_number = {number: moments[name] for number, name in enumerate(self.parameters)}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": by_number})
        self.steps_done = steps_done
