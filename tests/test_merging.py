"""Slots that start from merged regions, and their memory in a video."""

from itertools import combinations

import pytest
import torch
from hypothesis import given, strategies as st
from support import TINY_CLIPS, TINY_VIT, dotted
from torch.nn import functional

from course_lib import Segmenter
from course_lib.errors import CourseError
from course_lib.extras import MergedSlots, Merging, merge, remember
from course_lib.models import ImageModel, VideoModel
from course_lib.nn import Backbone
from course_lib.training import Hardware, build_model, get_recipe, segment, train
from course_lib.training.inference import segment_frames

CPU = Hardware.choose("cpu", "fp32")


def photos_recipe(**changes):
    return get_recipe("photos-quick", TINY_VIT | dotted(changes))


def clips_recipe(**changes):
    return get_recipe("clips-quick", TINY_CLIPS | dotted(changes))


def noise(frames):
    return list(torch.randint(256, (frames, 40, 60, 3), dtype=torch.uint8).numpy())


def plain_merge(distances, count):
    regions = [[patch] for patch in range(len(distances))]
    while len(regions) > count:
        a, b = min(combinations(regions, 2), key=lambda two: distances[two[0]][:, two[1]].mean())
        regions = [region for region in regions if region not in (a, b)] + [a + b]
    return sorted(map(sorted, regions))


@given(st.integers(1, 10), st.integers(1, 12), st.integers(0, 2**31))
def test_merging_joins_the_closest_regions_until_enough_are_left(patches, count, seed):
    points = torch.randn(2, patches, 3, generator=torch.Generator().manual_seed(seed))
    distances = torch.cdist(points, points)
    masks = merge(distances, count)
    assert masks.shape == (2, count, patches)
    for own, table in zip(masks, distances, strict=True):
        found = sorted(mask.nonzero()[:, 0].tolist() for mask in own if mask.any())
        assert found == plain_merge(table, count)


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_blank_picture_or_a_diverged_model_still_gives_every_region(value):
    assert merge(torch.full((1, 9, 9), value), 4).any(dim=2).all()


def test_a_small_object_gets_a_slot_and_a_large_varied_ground_stays_whole():
    angles = torch.cat([torch.linspace(0, 1, 99), torch.tensor([2.5])])
    keys = torch.stack([angles.cos(), angles.sin()], dim=1)[None]
    slots = Merging(10, 0.05, 1, 0).fill(MergedSlots(2)(1), keys, keys)[0]
    torch.testing.assert_close(slots, torch.stack([keys[0, 99], keys[0, :99].mean(dim=0)]))


def test_slots_from_an_earlier_frame_are_not_replaced():
    carried, keys = torch.randn(1, 3, 4), torch.randn(1, 9, 4)
    assert Merging(3, 0.2, 1, 0).fill(carried, keys, keys) is carried


def test_the_loss_is_zero_for_the_targets_regions_in_any_order():
    target = functional.one_hot(torch.tensor([[0, 0, 1, 2]])).float()
    loss = Merging(2, 0.2, 1, 0).loss
    assert loss(target, target, target.mT[:, [2, 0, 1]]) == 0
    assert loss(target, target, target.mT.roll(1, dims=2)) > 0 < loss(target, target + 1, target.mT)


def test_nearness_tells_two_distant_look_alikes_apart():
    kinds = torch.tensor([[0, 1, 1, 1, 1, 1, 1, 1, 0]])
    target = torch.tensor([[1.0, 0.0], [1.0, 0.1]])[kinds]
    by_kind = functional.one_hot(kinds).float()
    assert Merging(3, 0.2, 1, nearness=0).loss(target, by_kind, by_kind.mT) == 0
    assert Merging(3, 0.2, 1, nearness=1).loss(target, by_kind, by_kind.mT) > 0


def test_memory_moves_a_start_only_part_of_the_way():
    before, now = torch.zeros(1, 2, 3), torch.ones(1, 2, 3)
    torch.testing.assert_close(remember(before, now, 0.9), now / 10)
    assert remember(before, now, 0) is now is remember(MergedSlots(2)(1), now, 0.9)


@pytest.mark.parametrize("recipe", [photos_recipe, clips_recipe])
def test_no_seed_changes_the_masks_and_any_number_of_slots_works(tmp_path, recipe):
    run = train(recipe(), tmp_path)
    assert all(record["teaching"] > 0 for record in run.history())
    segmenter, frames = Segmenter(run.path), noise(20)
    one, other = (segmenter.photo(frames[0], seed=seed) for seed in (0, 1))
    assert torch.equal(one.soft_masks, other.soft_masks)
    for count in (1, 3, 40):  # there are 9 patches
        tracked = list(segmenter.video(frames, count))
        assert len(tracked) == 20 and len(tracked[-1].slots) == count
        assert tracked[-1].soft_masks.sum(dim=0).allclose(torch.tensor(1.0))


@pytest.mark.parametrize("recipe", [photos_recipe, clips_recipe])
def test_memory_changes_a_video_from_its_third_frame_on(tmp_path, recipe):
    frames, tracked = noise(1) * 3, []
    for memory in (0, 0.9):
        untrained = recipe(model__slots__memory=memory, steps=1, optimiser__learning_rate=0)
        run = train(untrained, tmp_path / str(memory))
        tracked.append([objects.slots for objects in Segmenter(run.path).video(frames)])
    assert [torch.equal(*pair) for pair in zip(*tracked, strict=True)] == [True, True, False]


@pytest.mark.parametrize("recipe", [photos_recipe, clips_recipe])
def test_slots_start_anew_after_a_black_first_frame_and_only_then(recipe):
    class Colours(Backbone):
        side, width = 3, 9

        def forward(self, images):
            return functional.avg_pool2d(images / 64 - 2, 16).flatten(2).mT.repeat(1, 1, 3)

    plan = recipe(model__slots__count=3, model__slots__kmeans__key_positions=0)
    usual = VideoModel if plan.medium == "video" else ImageModel
    model = type("Model", (usual,), {"build_backbone": lambda _: Colours()})(plan.model)
    flag = (255 * torch.eye(3)).byte().repeat_interleave(16, dim=1)[:, None].expand(3, 48, 48)
    frames = [0 * flag, flag, flag.roll(16, dims=2)]
    _, first, moved = next(segment_frames(model, frames, CPU)).slot_attention.argmax(dim=1)
    assert sorted(first[:3].tolist()) == [0, 1, 2] and torch.equal(first, first[:3].repeat(3))
    assert torch.equal(moved.view(3, 3), first.view(3, 3).roll(1, dims=1))


@pytest.mark.parametrize("seed", range(5))
def test_slots_that_are_nearly_alike_start_anew_in_a_busy_frame_and_fitting_ones_stay(seed):
    torch.manual_seed(seed)
    model = build_model(clips_recipe(), CPU).eval()
    width, count = model.config.slots.width, model.config.slots.count
    # More kinds of patch than slots, so that even new slots leave much of the frame unexplained.
    frame = torch.randn(1, 4 * count, width).repeat(1, 3, 1)
    model.grouping.slot_attention.positions = torch.zeros(1, width)
    keys, values = model.grouping.slot_attention.project(frame)
    fitting = model.merging.fill(model.initial_slots(1), keys, values)
    alike = torch.randn(width) + 1e-3 * torch.randn(1, count, width)
    assert model.carried(alike, frame).shape[-1] == 0
    assert model.carried(fitting, frame) is fitting


def test_a_video_gives_the_same_masks_in_pieces_as_whole():
    model = build_model(clips_recipe(), CPU).eval()
    frames = torch.randint(256, (20, 3, 48, 48), dtype=torch.uint8)
    features, keys = model.backbone.features_and_keys(frames)
    whole = model.track(model.target(features)[None], keys[None]).masks[0]
    torch.testing.assert_close(segment(model, frames, CPU).decoder, whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["shapes-quick", "videosaur-mini"])
def test_it_is_refused_for_pixels_and_for_learned_slots(name):
    with pytest.raises(CourseError, match=r"model\.slots\.merging compares all pairs"):
        get_recipe(name, "model.slots.merging=on")
