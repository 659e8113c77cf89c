"""A variant for short runs: tell the encoder how each patch has just moved.

VideoSAUR's encoder sees one frame, so its slots must work out motion from their memory of the
last. A small model doesn't learn that in minutes, and then has nothing to predict the target from.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.nn.similarity import Moves, affinities, transition_probabilities


class Cued(NamedTuple):
    cue: Tensor  # [batch, time, patch, move]
    cosines: Tensor | None  # the centred affinities of each frame with the next


class MotionCue(nn.Module):
    """The similarity target turned round: where in the frame before each patch came from.

    It looks only back, so it is causal, and shows nothing of the frames that the loss asks about.
    """

    width = 10  # the moves: nine of up to one patch, and "further"

    def __init__(self, side: int, temperature: float = 0.05) -> None:
        super().__init__()
        self.side, self.temperature = side, temperature
        self.moves = Moves(side, radius=1)

    def forward(self, keys: Tensor, keys_before: Tensor | None = None) -> Cued:
        """keys: [batch, time, patch, width]; keys_before: [batch, 1, patch, width].

        Without `keys_before`, the first frame's cue is zero.
        """
        cue, cosines = keys.new_zeros(*keys.shape[:-1], self.width), None
        if keys_before is not None:
            keys = torch.cat([keys_before, keys], dim=1)
        if pairs := keys.shape[1] - 1:
            cosines = affinities(keys, centre=True)
            origins = transition_probabilities(cosines.mT, self.temperature)
            # One patch's match is noisy, so it is averaged with those of its neighbours.
            grids = self.moves.pool(origins).flatten(0, 1).mT.unflatten(-1, (self.side, -1))
            smooth = functional.avg_pool2d(grids, 3, 1, padding=1, count_include_pad=False)
            cue[:, -pairs:] = smooth.flatten(2).mT.unflatten(0, (len(keys), pairs))
        return Cued(self.width * cue, cosines)  # a mean of 1, beside features of variance 1
