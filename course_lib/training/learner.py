"""A model with its optimiser: one training step, and the state that resuming needs."""

import math
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from course_lib.training.allocator import keep_freed_memory
from course_lib.training.hardware import Hardware
from course_lib.training.loading import Model, load_weights, trained_weights
from course_lib.training.objective import build_objective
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
    if (half_life := recipe.optimiser.half_life) is not None:
        decayed = step if recipe.optimiser.decay_from_start else max(step - warmup, 0)
        peak *= 0.5 ** (decayed / half_life)
    if step < warmup:
        return peak * (step + 1) / warmup
    if half_life is not None:
        return peak
    return peak * (1 + math.cos(math.pi * (step - warmup) / (recipe.steps - warmup))) / 2


class Learner:
    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        hardware: Hardware,
        accumulate: int = 1,
        compile: bool = False,
    ) -> None:
        """accumulate: in how many parts this process takes its share of a batch."""
        self.model, self.recipe, self.hardware = model, recipe, hardware
        self.accumulate = accumulate
        # A CUDA graph writes each part's gradients over those of the part before.
        self.graphs = compile and accumulate == 1 and hardware.device.type == "cuda"
        self.objective = build_objective(model, recipe, hardware, compile, self.graphs)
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
        """batch: this process's share. Its losses stay tensors, so that no GPU has to wait."""
        # Each step has its own seed, so a resumed run draws what an unbroken one would have.
        seed, team = hash((self.recipe.seed, self.steps_done)) % 2**63, self.hardware.team
        for group in self.optimiser.param_groups:
            group["lr"] = group["share"] * learning_rate(self.recipe, self.steps_done)
        self.optimiser.zero_grad()
        quantizer = self.model.grouping.quantizer
        with nullcontext() if quantizer is None else quantizer.held():
            losses, slots = self.backward(batch, seed + team.rank * self.accumulate)
        if (norm := self.recipe.optimiser.clip_norm) is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), norm)
        self.optimiser.step()
        if quantizer is not None:
            self.hardware.seed(seed ^ 2**62)
            quantizer.update(team.joined(slots))
            team.follow(quantizer.codebook)  # GPUs add up its moving average in any order
        self.steps_done += 1
        return losses

    def backward(self, batch: dict[str, Tensor], seed: int) -> tuple[dict[str, Tensor], Tensor]:
        """Adds up the gradients of the batch's parts. Returns the mean losses, and all slots."""
        means: dict[str, Tensor] = {}
        slots = []
        if self.graphs:
            torch.compiler.cudagraph_mark_step_begin()
        for number in range(self.accumulate):
            self.hardware.seed(seed + number)
            part = {name: whole.chunk(self.accumulate)[number] for name, whole in batch.items()}
            with self.sharing_gradients(number == self.accumulate - 1):
                with self.hardware.autocast():
                    losses, found = self.objective(part)
                shares = torch.stack(list(losses.values())) / self.accumulate
                shares.sum().backward()
            for name, share in zip(losses, shares.detach(), strict=True):
                means[name] = means[name] + share if number else share
            slots.append(found)
        return means, torch.cat(slots)

    def sharing_gradients(self, now: bool) -> AbstractContextManager[None]:
        held = isinstance(self.objective, DistributedDataParallel) and not now
        return self.objective.no_sync() if held else nullcontext()  # type: ignore[operator]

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
