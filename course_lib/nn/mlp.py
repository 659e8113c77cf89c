"""The two stacks of linear layers that several modules use."""

from torch import nn


def feed_forward(width: int, hidden: int) -> nn.Sequential:
    """What a residual block adds to its input."""
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
    )


def hidden_layers(width: int, layers: int) -> nn.Sequential:
    """All that follows the first linear map in a stack of `layers` ReLU layers."""
    stack = nn.Sequential(nn.ReLU(inplace=True))
    for _ in range(layers - 1):
        stack.extend([nn.Linear(width, width), nn.ReLU(inplace=True)])
    return stack
