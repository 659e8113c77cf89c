"""The capstone's weights. The learner writes everything that happens between them."""

import torch
from torch import Tensor, nn

from course_lib.checks.toy_clips import CHANNELS, SIDE, WIDTH, vocabulary
from course_lib.nn.mlp import feed_forward
from course_lib.nn.positions import fourier_positions

CODES = 16


class Encoder(nn.Sequential):
    """An MLP on each patch's features and a code for its place."""

    def __init__(self, patches: int, channels: int, width: int) -> None:
        positions = 0.5 * vocabulary()[1][:patches]
        first = nn.Linear(channels + positions.shape[1], 2 * width)
        super().__init__(first, nn.ReLU(), nn.Linear(2 * width, width), nn.LayerNorm(width))
        self.positions = positions

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.cat([input, self.positions.expand(len(input), -1, -1)], -1))


def normed(width: int, out_width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, out_width))


class Layers(nn.Module):
    def __init__(self, side: int = SIDE, channels: int = CHANNELS, width: int = WIDTH) -> None:
        super().__init__()
        self.encoder = Encoder(side**2, channels, width)
        self.to_key, self.to_value = (nn.Linear(width, width, bias=False) for _ in "kv")
        self.to_query = normed(width, width)
        self.gru = nn.GRUCell(width, width)
        self.mlp = feed_forward(width, 2 * width)
        self.codebook = nn.Parameter(torch.randn(CODES, width))
        last = nn.Linear(width // 2, width)
        nn.init.ones_(last.bias)  # so that the first advice changes little
        self.to_what = nn.Sequential(nn.Linear(width, width // 2), nn.GELU(), last)

        self.first_token = nn.Parameter(torch.zeros(channels))
        self.embed = nn.Linear(channels, width)
        self.positions = nn.Parameter(fourier_positions(side, width))
        self.self_qkv = normed(width, 3 * width)
        self.cross_query, self.cross_kv = normed(width, width), normed(width, 2 * width)
        outputs = nn.Linear(4 * width, channels + side**2)
        self.head = nn.Sequential(*normed(width, 4 * width), nn.ReLU(), outputs)
