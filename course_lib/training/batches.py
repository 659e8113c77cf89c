"""Which samples make up each batch. A loader's workers run all of this."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from course_lib.data.cache import FeatureCache
from course_lib.data.clips import Clips
from course_lib.data.views import Draw, Sample, Views

ENCODING_BATCH = 16


class Order:
    """Which views each step sees: shuffled epochs, as a function of the step and the seed alone."""

    def __init__(self, views: int, batch_size: int, seed: int) -> None:
        self.views, self.batch_size, self.seed = views, batch_size, seed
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
        places, moments = np.random.default_rng([self.seed, step, 1]).random((2, self.batch_size))
        return list(map(Draw, self(step), places, moments))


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
    """Item n is the batch of step n: rows of the cache if there is one, and else images."""

    def __init__(self, views: Views | Clips, order: Order, cache: FeatureCache | None) -> None:
        self.views, self.order, self.cache = views, order, cache
        self.rows: np.ndarray | None = None  # opened by each worker: pickling would copy it

    def __getitem__(self, step: int) -> Sample:
        draws = self.order.draws(step)
        if self.cache is None:
            return default_collate([self.views.sample(draw) for draw in draws])
        if self.rows is None:
            self.rows = self.cache.open()
        rows = np.array([self.views.rows(draw) for draw in draws])
        return {"cached": torch.from_numpy(self.rows[rows])}
