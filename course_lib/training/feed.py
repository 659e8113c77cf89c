"""Brings a backbone's output to the training loop, from the cache or straight from images."""

import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from course_lib.data.cache import FeatureCache, cache_key
from course_lib.data.clips import Clips
from course_lib.data.video_source import VideosWithFlow
from course_lib.data.views import Sample, Views
from course_lib.nn.backbone import FrozenViT, Pixels
from course_lib.training.batches import ENCODING_BATCH, InOrder, Order, Steps
from course_lib.training.hardware import Hardware
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe

Batch = dict[str, Tensor]  # a model's arguments: "features", and for videos "keys" and any "flow"
CPU_IMAGES = 16  # encoded at once; the activations of many more fall out of a CPU's caches


class Feed:
    """Making one checks every file, and builds the cache if that pays and fits."""

    def __init__(
        self,
        views: Views | Clips,
        backbone: FrozenViT | Pixels,
        recipe: Recipe,
        hardware: Hardware,
        monitor: Monitor,
    ) -> None:
        self.views, self.backbone, self.hardware = views, backbone, hardware
        self.recipe, self.monitor = recipe, monitor
        self.widths = {"features": backbone.width}
        self.rows_per_step = recipe.optimiser.batch_size
        if isinstance(views, Clips):  # whatever the objectives, so that ablations share one cache
            self.widths["keys"] = backbone.width
            self.widths |= {"flow": 2} if isinstance(views.source, VideosWithFlow) else {}
            self.rows_per_step *= views.length
        self.cache = self.choose_cache()
        if self.cache is None or not self.cache.is_complete():
            views.source.check()
            if self.cache is not None:
                self.cache.build(self.encode_from, ENCODING_BATCH)

    def choose_cache(self) -> FeatureCache | None:
        rows = self.views.row_count
        if not self.recipe.data.cache:
            reason = "the cache is switched off"
        elif self.views.crop == "random":
            reason = "random crops never repeat"
        elif self.recipe.steps * self.rows_per_step <= rows:
            reason = "this run sees no view twice"
        else:
            settings = f"{self.hardware} {version('timm')} {self.widths}"
            shape = (rows, self.backbone.side**2, sum(self.widths.values()))
            cache = FeatureCache(cache_key(self.views, self.backbone, settings), shape)
            size = tqdm.format_sizeof(cache.size, "B")
            if cache.fits():
                verb = "Reading" if cache.is_complete() else "Writing"
                self.monitor.say(f"{verb} the feature cache: {rows:,} views, {size}.")
                return cache
            reason = f"a cache of {size} doesn't fit in {cache.path.parent} (see COURSE_CACHE)"
        self.monitor.say(f"Encoding images in every step: {reason}.")
        return None

    def encode_from(self, first: int) -> Iterator[Tensor]:
        rows = self.views.row_count
        with self.monitor.progress("Encoding", first, rows, "view") as advance:
            for batch in self.batches(InOrder(self.views), range(first, rows, ENCODING_BATCH)):
                yield torch.cat([batch[name] for name in self.widths], dim=-1)
                advance(len(batch["features"]))

    def steps(self, steps: Sequence[int]) -> Iterator[Batch]:
        """In float32 and on the device, for each of `steps`."""
        order = Order(len(self.views), self.recipe.optimiser.batch_size, self.recipe.seed)
        return self.batches(Steps(self.views, order, self.cache), steps)

    def sample(self, views: int) -> Tensor:
        """The features of the first steps, enough of them to hold this many views."""
        steps = math.ceil(min(views, self.views.row_count) / self.rows_per_step)
        return torch.cat([batch["features"] for batch in self.steps(range(steps))])

    def batches(self, samples: Dataset[Sample], keys: Sequence[int]) -> Iterator[Batch]:
        loader = DataLoader(
            samples,
            batch_size=None,
            sampler=keys,
            num_workers=self.hardware.loader_workers,
            pin_memory=self.hardware.device.type == "cuda",
            generator=torch.Generator(),  # or else it would draw from the model's random numbers
        )
        for sample in loader:
            batch = {
                name: part.to(self.hardware.device, non_blocking=loader.pin_memory)
                for name, part in sample.items()
            }
            if "cached" in batch:
                parts = batch["cached"].split(list(self.widths.values()), dim=-1)
                batch = dict(zip(self.widths, parts, strict=True))
            else:
                batch |= self.encode(batch.pop("images"))
            yield {name: part.float() for name, part in batch.items()}

    def encode(self, images: Tensor) -> Batch:
        """images: uint8 [batch, 3, size, size] or [batch, time, 3, size, size]."""
        with self.hardware.autocast():
            if "keys" not in self.widths:
                return {"features": self.backbone(images)}
            assert isinstance(self.backbone, FrozenViT)
            frames = images.flatten(end_dim=-4)
            chunks = frames.split(CPU_IMAGES if frames.is_cpu else len(frames))
            parts = zip(*map(self.backbone.features_and_keys, chunks), strict=True)
        features, keys = (torch.cat(part).unflatten(0, images.shape[:-3]) for part in parts)
        return {"features": features, "keys": keys}
