"""Which samples make up each batch. A loader's workers run all of this."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from torch.utils.data import Dataset, default_collate

from course_lib.data.clips import Clips
from course_lib.data.views import Draw, Sample, Views
from course_lib.training.team import Team

ENCODING_BATCH = 16


class Order:
    """Which views each step sees: shuffled epochs, as a function of the step and the seed alone."""

    def __init__(self, views: int, batch_size: int, seed: int, team: Team | None = None) -> None:
        self.views, self.batch_size, self.seed = views, batch_size, seed
        # Not the team itself, which can't be sent to a loader's workers.
        self.rank, self.share = (team.rank, batch_size // team.size) if team else (0, batch_size)
        self.epoch = -1
        self.shuffled = np.arange(0)

    def __call__(self, step: int) -> list[int]:
        indices = []
        for position in range(step * self.batch_size, (step + 1) * self.batch_size):
            epoch, offset = divmod(position, self.views)
            if epoch != self.epoch:
                self.epoch = epoch
                self.shuffled = np.random.default_rng([self.seed, epoch]).permutation(self.views)
            indices.append(int(self.shuffled[offset]))
        return indices

    def draws(self, step: int) -> list[Draw]:
        """This process's share of the step."""
        places, moments = np.random.default_rng([self.seed, step, 1]).random((2, self.batch_size))
        return list(map(Draw, self(step), places, moments))[self.rank * self.share :][: self.share]


class InOrder(Dataset[Sample]):
    """Item n is the batch of images or frames that starts at the cache's row n."""

    def __init__(self, views: Views | Clips) -> None:
        self.views = views
        self.next_row = -1
        self.stream: Iterator[Sample] = iter(())

    def __getitem__(self, first: int) -> Sample:
        if first != self.next_row:  # seeking in a video file costs far more than reading on
            self.stream = self.views.stream(first)
        self.next_row = first + ENCODING_BATCH
        return default_collate(list(islice(self.stream, ENCODING_BATCH)))


class Steps(Dataset[Sample]):
    """Item n is the images of step n."""

    def __init__(self, views: Views | Clips, order: Order) -> None:
        self.views, self.order = views, order

    def __getitem__(self, step: int) -> Sample:
        return default_collate([self.views.sample(draw) for draw in self.order.draws(step)])
