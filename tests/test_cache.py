import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import given, strategies as st
from PIL import Image
from support import Recorder, tiny_vit

from course_lib.data.cache import FeatureCache, cache_folder, cache_key
from course_lib.data.cache_contents import chosen_entries, clear
from course_lib.data.datasets.layouts import open_train
from course_lib.data.datasets.records import unpack_once, unpacked_folder
from course_lib.data.transforms import TransformedImages
from course_lib.errors import CourseError
from course_lib.nn.backbone import FrozenViT
from course_lib.training.hardware import Hardware
from course_lib.training.loader import FeatureLoader, StepSampler


@pytest.fixture
def backbone():
    return FrozenViT("test_vit", 48, pretrained=False)


def loader(photos, backbone, **changes):
    recipe = tiny_vit(**changes)
    views = TransformedImages(open_train(photos), 48, recipe.data.crop, flip=True)
    return FeatureLoader(views, backbone, recipe, Hardware.choose("cpu", "fp32"), Recorder())


def test_cached_features_are_the_backbones(photos, backbone):
    cached, direct = loader(photos, backbone), loader(photos, backbone, data__cache=False)
    assert cached.cache.is_complete() and direct.cache is None
    assert "Writing the feature cache: 20 views" in cached.monitor.text
    torch.testing.assert_close(
        list(cached.batches(range(7))), list(direct.batches(range(7))), rtol=1e-3, atol=1e-4
    )


def test_a_second_run_never_calls_the_backbone(photos, backbone):
    loader(photos, backbone)
    backbone.register_forward_hook(lambda *_: pytest.fail("the backbone ran"))
    again = loader(photos, backbone, seed=1)
    assert len(list(again.batches(range(3)))) == 3
    assert "Reading" in again.monitor.text


def test_adding_a_photo_encodes_that_photo_only(photos, backbone):
    loader(photos, backbone)
    Image.new("RGB", (50, 60), "red").save(photos / "45.png")
    counts = []
    with backbone.register_forward_hook(lambda _, images, __: counts.append(len(images[0]))):
        cached = loader(photos, backbone)
    assert sum(counts) == 2  # it, and its mirror image
    direct = loader(photos, backbone, data__cache=False)
    torch.testing.assert_close(
        list(cached.batches(range(7))), list(direct.batches(range(7))), rtol=1e-3, atol=1e-4
    )


def test_another_backbone_copies_nothing(photos, backbone):
    first = loader(photos, backbone).cache.read(np.arange(20))
    backbone.vit.blocks[-1].mlp.fc2.bias += 1
    second = loader(photos, backbone).cache.read(np.arange(20))
    torch.testing.assert_close(second, first + 1, rtol=0, atol=0.01)


def test_clearing_spares_other_files_and_what_is_being_written(photos, backbone):
    first, second = loader(photos, backbone), loader(photos, FrozenViT("test_vit2", 48, False))
    (cache_folder() / "notes.json").write_text("mine")
    unpack_once(
        unpacked_folder("a" * 24 + "-clevr6"), lambda folder: (folder / "0.png").write_text("x")
    )
    entries = chosen_entries([])
    assert len(entries) == 3 and "features of photos, 20 x 9 x 64" in str(entries[0])
    assert chosen_entries([entries[0].name[:8]]) == entries[:1]
    with FileLock(second.cache.path.with_suffix(".lock")):
        assert sum(line.startswith("Kept") for line in clear(entries)) == 1
    assert [entry.name for entry in chosen_entries([])] == [second.cache.path.stem]
    assert (cache_folder() / "notes.json").exists()
    with pytest.raises(CourseError, match="was removed"):
        next(first.batches([0]))
    with pytest.raises(CourseError, match="nothing named"):
        chosen_entries(["typo"])


def test_the_key_follows_data_preprocessing_weights_and_precision(photos, backbone):
    views = TransformedImages(open_train(photos), 48)
    keys = [cache_key(views, backbone, precision) for precision in ("fp32", "bf16")]
    assert keys[0] == cache_key(views, FrozenViT("test_vit", 48, pretrained=False), "fp32")
    for change in ({"size": 32}, {"flip": True}, {"antialias": False}):
        keys.append(cache_key(replace(views, **change), backbone, "fp32"))
    Image.new("RGB", (50, 50)).save(photos / "9.png")
    keys.append(cache_key(TransformedImages(open_train(photos), 48), backbone, "fp32"))
    backbone.vit.blocks[-1].mlp.fc2.weight[0, 0] += 1e-3
    keys.append(cache_key(views, backbone, "fp32"))
    assert len(set(keys)) == len(keys)


def test_an_interrupted_build_is_never_read_and_goes_on_where_it_stopped():
    cache, rows, starts = FeatureCache("key", (10, 3, 2)), torch.randn(10, 3, 2).half(), []

    def encode_from(first):
        starts.append(first)
        yield from rows[first:].split(4)

    def interrupted(first):
        yield rows[:7]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.build(interrupted, 4)
    with cache.partial.open("ab") as file:
        file.write(b"torn")
    assert not cache.is_complete()
    cache.build(encode_from, 4)
    assert starts == [4]
    assert np.array_equal(cache.read(np.arange(10)), rows)

    cache.path.write_bytes(cache.path.read_bytes()[:-2])
    assert not cache.is_complete()
    cache.build(encode_from, 4)
    assert np.array_equal(cache.read(np.arange(10)), rows)


def test_features_beyond_float16_are_refused():
    with pytest.raises(CourseError, match="float16"):
        FeatureCache("key", (1, 1, 1)).build(lambda first: [torch.full((1, 1, 1), 1e6)], 1)


@pytest.mark.parametrize(
    ("changes", "free", "reason"),
    [({"data__crop": "random"}, 1e12, "random"), ({"steps": 2}, 1e12, "twice"), ({}, 9, "fit")],
)
def test_the_backbone_runs_in_the_loop(photos, backbone, monkeypatch, changes, free, reason):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    direct = loader(photos, backbone, **changes)
    assert reason in direct.monitor.text
    assert next(direct.batches([0]))["features"].shape == (4, 9, backbone.width)
    assert not list(cache_folder().glob("*"))


@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 99))
def test_every_epoch_shows_every_view_once_wherever_a_run_starts(views, batch_size, seed):
    order = StepSampler(views, batch_size, seed)
    batches = [[index.number for index in order(step)] for step in range(views)]
    for epoch in np.reshape(batches, (batch_size, views)):
        assert sorted(epoch) == list(range(views))
    assert StepSampler(views, batch_size, seed)(views - 1) == order(views - 1)


def test_too_little_shared_memory_is_named_and_threads_load_instead(photos, backbone, monkeypatch):
    direct = loader(photos, backbone, data__crop="random")
    expected = list(direct.batches(range(3)))
    monkeypatch.setenv("COURSE_WORKERS", "2")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=64_000))
    torch.testing.assert_close(list(direct.batches(range(3))), expected, rtol=0, atol=0)
    assert sys.platform != "linux" or "64.0kB free, and 2 workers need" in direct.monitor.text


@pytest.mark.slow
@pytest.mark.parametrize("crop", ["centre", "random"])
def test_loader_workers_bring_the_same_batches(photos, backbone, monkeypatch, crop):
    dataset = loader(photos, backbone, data__crop=crop)
    expected = list(dataset.batches(range(2, 9)))
    monkeypatch.setattr(Hardware, "loader_workers", 2)
    torch.testing.assert_close(list(dataset.batches(range(2, 9))), expected, rtol=0, atol=0)
