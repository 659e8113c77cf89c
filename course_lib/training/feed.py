"""Brings a backbone's features to the training loop, from the cache or straight from images."""

import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from course_lib.data.cache import FeatureCache, cache_key
from course_lib.data.views import Views
from course_lib.nn.backbone import FrozenViT, Pixels
from course_lib.training.hardware import Hardware
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe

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


class InOrder(Dataset[Tensor]):
    """Item n is the batch of images that starts at view n."""

    def __init__(self, views: Views) -> None:
        self.views = views

    def __getitem__(self, first: int) -> Tensor:
        last = min(first + ENCODING_BATCH, len(self.views))
        return torch.stack([self.views[index] for index in range(first, last)])


class Steps(Dataset[Tensor]):
    """Item n is the batch of step n: cached features if there is a cache, and else images."""

    def __init__(self, views: Views, order: Order, cache: FeatureCache | None) -> None:
        self.views, self.order, self.cache = views, order, cache
        self.features: np.ndarray | None = None  # opened by each worker: pickling would copy it

    def __getitem__(self, step: int) -> Tensor:
        indices = self.order(step)
        if self.cache is None:
            places = np.random.default_rng([self.order.seed, step, 1]).random(len(indices))
            return torch.stack(list(map(self.views.view, indices, places)))
        if self.features is None:
            self.features = self.cache.open()
        return torch.from_numpy(self.features[indices])


class Feed:
    """Making one checks every image, and builds the cache if that pays and fits."""

    def __init__(
        self,
        views: Views,
        backbone: FrozenViT | Pixels,
        recipe: Recipe,
        hardware: Hardware,
        monitor: Monitor,
    ) -> None:
        self.views, self.backbone, self.hardware = views, backbone, hardware
        self.recipe, self.monitor = recipe, monitor
        self.cache = self.choose_cache()
        if self.cache is None or not self.cache.is_complete():
            views.source.check()
            if self.cache is not None:
                self.cache.build(self.encode_from, ENCODING_BATCH)

    def choose_cache(self) -> FeatureCache | None:
        if not self.recipe.data.cache:
            reason = "the cache is switched off"
        elif self.views.crop == "random":
            reason = "random crops never repeat"
        elif self.recipe.steps * self.recipe.optimiser.batch_size <= len(self.views):
            reason = "this run sees no view twice"
        else:
            key = cache_key(self.views, self.backbone, f"{self.hardware} {version('timm')}")
            cache = FeatureCache(key, (len(self.views), self.backbone.side**2, self.backbone.width))
            size = tqdm.format_sizeof(cache.size, "B")
            if cache.fits():
                verb = "Reading" if cache.is_complete() else "Writing"
                self.monitor.say(f"{verb} the feature cache: {len(self.views):,} views, {size}.")
                return cache
            reason = f"a cache of {size} doesn't fit in {cache.path.parent} (see COURSE_CACHE)"
        self.monitor.say(f"Encoding images in every step: {reason}.")
        return None

    def encode_from(self, first: int) -> Iterator[Tensor]:
        starts = range(first, len(self.views), ENCODING_BATCH)
        with self.monitor.progress("Encoding", first, len(self.views), "view") as advance:
            for features in self.features(InOrder(self.views), starts):
                yield features
                advance(len(features))

    def steps(self, steps: Sequence[int]) -> Iterator[Tensor]:
        """float32 [batch, patch, width] on the device, for each of `steps`."""
        order = Order(len(self.views), self.recipe.optimiser.batch_size, self.recipe.seed)
        return self.features(Steps(self.views, order, self.cache), steps)

    def sample(self, views: int) -> Tensor:
        """The features of the first steps, enough of them to hold this many views."""
        count = min(views, len(self.views))
        steps = math.ceil(count / self.recipe.optimiser.batch_size)
        return torch.cat(list(self.steps(range(steps))))

    def features(self, batches: Dataset[Tensor], keys: Sequence[int]) -> Iterator[Tensor]:
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=keys,
            num_workers=self.hardware.loader_workers,
            pin_memory=self.hardware.device.type == "cuda",
            generator=torch.Generator(),  # or else it would draw from the model's random numbers
        )
        for batch in loader:
            batch = batch.to(self.hardware.device, non_blocking=loader.pin_memory)
            if batch.dtype == torch.uint8:
                with self.hardware.autocast():
                    batch = self.backbone(batch)
            yield batch.float()
