"""The stacks of linear layers that several modules use."""

from torch import Tensor, nn


class PerToken(nn.Sequential):
    """Layers for [..., width], run on one matrix.

    With more axes a linear layer returns a view, and an in-place ReLU on a view makes autograd
    copy its gradient several times.
    """

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(end_dim=-2)).unflatten(0, input.shape[:-1])


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    """What a residual block adds to its input."""
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
    )


def hidden_layers(width: int, layers: int) -> nn.Sequential:
    """All that follows the first linear map in a stack of `layers` ReLU layers."""
    stack = PerToken(nn.ReLU())
    for _ in range(layers - 1):
        stack.extend([nn.Linear(width, width), nn.ReLU(inplace=True)])
    return stack
