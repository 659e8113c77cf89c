"""What the lessons need of the library again and again. They all run on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from course_lib.metrics import fg_ari, mbo
from course_lib.training.allocator import keep_freed_memory
from course_lib.training.hardware import Hardware
from course_lib.training.inference import backbone_outputs, label_maps
from course_lib.training.loading import Model, restore_model
from course_lib.training.run_folder import SHIPPED, RunFolder
from course_lib.training.smoke import without_downloads


def shipped_model(name: str) -> Model:
    """One of the course's own checkpoints, frozen."""
    folder = RunFolder(SHIPPED / name)
    model = restore_model(folder, without_downloads(folder.recipe()), Hardware.choose("cpu"))
    return model.requires_grad_(False)


def run_backbone(model: Model, images: Tensor) -> Tensor | tuple[Tensor, ...]:
    """uint8 [..., 3, size, size] to features [..., patch, width]; for a video model, keys too."""
    outputs = backbone_outputs(model, images, Hardware.choose("cpu"))
    return outputs if len(outputs) > 1 else outputs[0]


def fit(module: nn.Module, loss: Callable[[Tensor], Tensor], samples: int, steps: int) -> Tensor:
    """Lesson 03's training loop. `loss` takes the indices of a batch. Returns each step's loss."""
    slow = [p for name, p in module.named_parameters() if "slot_attention" in name]
    fast = [p for name, p in module.named_parameters() if "slot_attention" not in name]
    optimiser = torch.optim.Adam([{"params": fast}, {"params": slow}], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [3e-3, 3e-4], steps + 1, pct_start=0.1
    )
    losses = []
    keep_freed_memory()
    for _ in range(steps):
        optimiser.zero_grad()
        (value := loss(torch.randint(samples, (16,)))).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        losses.append(value.detach())
    return torch.stack(losses)


def score(masks: Tensor, true: Tensor) -> dict[str, float]:
    """Means in percent, for label maps or for soft masks [batch, ..., slot, patch]."""
    if masks.is_floating_point():
        masks = label_maps(masks.detach().flatten(end_dim=-3), true.shape[-1]).view_as(true)
    metrics = {"FG-ARI": fg_ari, "mBO": mbo}
    return {name: 100 * float(metric(masks, true).nanmean()) for name, metric in metrics.items()}
