"""The optimisers of a recipe, Adam or Muon, and the learning rate of each step."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from course_lib.training.recipes.config import OptimiserConfig, RunConfig

SMALLEST_MATRIX = 16  # a narrower weight, such as the learned slots, counts as a few vectors
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Jordan et al.'s coefficients


def learning_rate(recipe: RunConfig, step: int) -> float:
    """Return the learning rate of the step that follows `step` finished ones."""
    peak, warmup = recipe.optimiser.learning_rate, recipe.optimiser.warmup_steps
    if (half_life := recipe.optimiser.half_life) is not None:
        decayed = step if recipe.optimiser.decay_from_start else max(step - warmup, 0)
        peak *= 0.5 ** (decayed / half_life)
    if step < warmup:
        return peak * (step + 1) / warmup
    held = warmup + recipe.optimiser.hold * (recipe.steps - warmup)
    if half_life is not None or step < held:
        return peak
    return peak * (1 + math.cos(math.pi * (step - held) / (recipe.steps - held))) / 2


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of [count, rows, columns] near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)  # now all are below 1
    x = x.half() if x.is_cuda else x  # cards without bf16 have this too
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):  # each singular value s becomes a s + b s^3 + c s^5
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024): Nesterov momentum, made orthogonal for each weight matrix.

    So a matrix's weak directions learn as fast as its strong ones. The step is that of
    `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")`, which takes the same rates as Adam. That
    class refuses convolutions, and computes in bf16, which most CPUs only emulate.
    """

    def __init__(self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the weights, those of one shape together. A convolution has a row per filter."""
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            by_shape: dict[torch.Size, dict[Tensor, Tensor]] = defaultdict(dict)
            for p in (p for p in group["params"] if p.grad is not None):
                if not (state := self.state[p]):
                    state["momentum_buffer"] = torch.zeros_like(p)
                average = state["momentum_buffer"].lerp_(p.grad, 1 - momentum)
                direction = p.grad.lerp(average, momentum).flatten(1)
                by_shape[direction.shape][p] = direction
            for shape, directions in by_shape.items():
                updates = orthogonalise(torch.stack(list(directions.values())))
                size = 0.2 * math.sqrt(max(shape))  # an entry moves by 0.2, as is usual in Adam
                for p, update in zip(directions, updates, strict=True):
                    p.mul_(1 - rate * group["weight_decay"])
                    p.sub_(update.reshape_as(p), alpha=rate * size)


def build_optimisers(
    model: Any, scales: dict[Tensor, float], config: OptimiserConfig
) -> list[torch.optim.Optimizer]:
    """Build Adam for all parameters; or Muon for the weight matrices, and Adam for the rest.

    scales: each parameter's share of the learning rate.
    """
    codebook = None if model.quantizer is None else model.quantizer.codebook  # its rows are apart
    adam: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    muon: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    for p, scale in scales.items():
        is_matrix = p.ndim > 1 and min(p.flatten(1).shape) >= SMALLEST_MATRIX and p is not codebook
        members = muon if is_matrix and config.name == "muon" else adam
        members[scale, config.weight_decay if is_matrix else 0.0].append(p)
    adam_groups, muon_groups = (
        [{"params": ps, "lr_scale": s, "weight_decay": decay} for (s, decay), ps in each.items()]
        for each in (adam, muon)
    )
    optimisers: list[torch.optim.Optimizer] = []
    if adam_groups:
        optimisers.append(torch.optim.AdamW(adam_groups, betas=(0.9, config.beta2), fused=True))
    if muon_groups:
        optimisers.append(Muon(muon_groups))
    return optimisers
