"""Loss scaling, which keeps small gradients from rounding to zero in fp16."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from course_lib.training.hardware import Hardware
from course_lib.training.run_folder import OPTIMISER

SCALER = f"{OPTIMISER}loss_scale."  # starts the names of its state in a checkpoint


class LossScaler:
    """torch's `GradScaler`, for several optimisers and without waiting for the GPU.

    That class would skip a step in which a gradient has overflowed, but only for the optimiser
    that holds it. Here all gradients of such a step are zero. Outside fp16, nothing is changed.
    """

    def __init__(self, parameters: Iterable[Tensor], hardware: Hardware) -> None:
        self.parameters, self.enabled = list(parameters), hardware.precision == "fp16"
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=self.enabled)
        self.holder = torch.optim.SGD(self.parameters)  # `unscale_` asks for one; it never steps

    def scale(self, loss: Tensor) -> Tensor:
        """Multiply a loss by the present scale."""
        return self.scaler.scale(loss)

    def unscale(self) -> None:
        """Bring a step's gradients back to their true size, and adapt the scale."""
        if not self.enabled:
            return
        self.scaler.unscale_(self.holder)
        self.scaler.update()
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        overflowed = ~nn.utils.get_total_norm(gradients).isfinite()
        for gradient in gradients:
            gradient.masked_fill_(overflowed, 0)

    def state_dict(self) -> dict[str, Tensor]:
        """Collect the scale and its settings, or nothing outside fp16."""
        return {SCALER + key: torch.tensor(x) for key, x in self.scaler.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Go on from a `state_dict`, which is empty if the run was in another precision."""
        if state:
            self.scaler.load_state_dict(
                {k.removeprefix(SCALER): x.item() for k, x in state.items()}
            )
