"""Backbones beyond plain ViTs, trained blocks, and slot attention with several heads."""

import pytest
import timm
import torch
from hypothesis import given, strategies as st
from support import random, scrambled, tiny_clips, tiny_vit

import course_lib
from course_lib.errors import CourseError
from course_lib.extras import FrozenGrid, MultiHeadSlotAttention, TappedViT, TrainedBlocks
from course_lib.nn import FrozenViT, SlotAttention
from course_lib.nn.backbone import BackboneError
from course_lib.nn.modulation import Modulation
from course_lib.settings import override
from course_lib.training import Hardware, build_model, evaluate, load_model, train


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("vit_small_patch16_dinov3", 4),
        ("eva02_tiny_patch14_224", 4),
        ("test_resnet", 2),
        ("test_convnext", 2),
    ],
)
def test_any_timm_model_with_a_grid_gives_features_that_training_never_changes(name, side):
    size = 56 if "patch14" in name else 64
    backbone = FrozenGrid(name, size, pretrained=False).train()
    images = torch.randint(256, (3, 3, size, size), dtype=torch.uint8)
    features = backbone(images)
    assert features.shape == (3, side**2, backbone.width) and backbone.side == side
    torch.testing.assert_close(backbone(images[:1]), features[:1], rtol=1e-3, atol=1e-4)


def test_on_a_plain_vit_the_grid_is_its_patch_tokens():
    grid, plain = FrozenGrid("test_vit", 48, False), FrozenViT("test_vit", 48, False)
    images = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    torch.testing.assert_close(grid(images), plain(images))


@pytest.mark.parametrize("tiny", [tiny_vit, tiny_clips])
def test_a_run_trains_on_local_weights_with_several_heads(tmp_path, tiny):
    network = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(network, tmp_path / "mine", safe_serialization=True)
    recipe = tiny(
        model__encoder__name=f"local-dir:{tmp_path / 'mine'}",
        model__encoder__pretrained=True,
        model__image_size=96,
        model__slots__kmeans=None,
        model__slots__heads=2,
    )
    run = train(recipe, tmp_path / "run")
    assert 0 < evaluate(run.path).model["mbo"] < 1
    loaded = load_model(run.path, "cpu").backbone.network
    assert torch.equal(next(loaded.parameters()), next(network.parameters()))


def test_a_cut_vit_gives_the_output_of_that_block(tmp_path):
    network = timm.create_model("test_vit", img_size=48)
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    cut = FrozenViT(f"local-dir:{tmp_path}", 48, depth=2)
    images = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    (expected,) = network.get_intermediate_layers((images - cut.mean) / cut.std, [1])
    torch.testing.assert_close(cut(images), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(BackboneError, match="has 6 blocks, and not 7"):
        FrozenViT(f"local-dir:{tmp_path}", 48, depth=7)


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_vit3"])
@pytest.mark.parametrize("blocks", [1, 3])
def test_trained_blocks_start_by_giving_the_frozen_features(name, blocks):
    backbone = TappedViT(name, 48, False, None, blocks)
    images = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8)
    features, tokens = backbone.outputs(images)
    assert tokens.shape == (2, 9, backbone.widths()["tokens"])
    torch.testing.assert_close(features, FrozenViT(name, 48, False)(images))
    torch.testing.assert_close(TrainedBlocks(backbone)(tokens), features)


@pytest.mark.parametrize("cache", [True, False])
def test_trained_blocks_learn_and_are_saved_while_the_target_stays(tmp_path, photos, davis, cache):
    recipe = tiny_vit(model__encoder__trained_blocks=2, data__cache=cache)
    run = train(recipe, tmp_path / "run")
    model, fresh = load_model(run.path, "cpu"), build_model(recipe, Hardware.choose("cpu"))
    torch.testing.assert_close(model.backbone.state_dict(), fresh.backbone.state_dict())
    pairs = zip(model.blocks.parameters(), fresh.blocks.parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in pairs)
    frozen = evaluate(train(tiny_vit(), tmp_path / "frozen").path)
    assert evaluate(run.path).baselines == frozen.baselines
    assert 0 < evaluate(run.path, davis).model["mbo"] < 1
    assert course_lib.segment(run.path, photos / "0.png").masks.shape == (48, 48)
    with pytest.raises(TypeError, match="needs `tokens`"):
        model(torch.randn(1, 9, 64))


def test_blocks_at_a_rate_of_zero_train_as_a_frozen_backbone_does(tmp_path):
    tapped = tiny_vit(model__encoder__trained_blocks=1, model__encoder__block_rate=0)
    recipes = [
        override(r, "data.cache=false optimiser.clip_norm=none") for r in (tapped, tiny_vit())
    ]
    runs = [train(recipe, tmp_path / str(number)) for number, recipe in enumerate(recipes)]
    losses = [[record["loss"] for record in run.history()] for run in runs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_blocks_that_cannot_be_trained_are_refused(tmp_path):
    with pytest.raises(CourseError, match="image recipes only"):
        tiny_clips(model__encoder__trained_blocks=1)
    with pytest.raises(CourseError, match="keys=false"):
        tiny_vit(model__encoder__trained_blocks=1, model__encoder__keys=True)
    with pytest.raises(CourseError, match="6 blocks, and not 7"):
        train(tiny_vit(model__encoder__trained_blocks=7), tmp_path / "a")
    with pytest.raises(CourseError, match="need a plain ViT"):
        name = "eva02_tiny_patch14_224"
        train(tiny_vit(model__encoder__trained_blocks=1, model__encoder__name=name), tmp_path / "b")


@given(st.booleans())
def test_one_head_is_slot_attention(modulated):
    plain, headed = scrambled(SlotAttention(8, 8)), MultiHeadSlotAttention(8, 8, heads=1).double()
    headed.load_state_dict(plain.state_dict())
    modulation = Modulation(random(2, 3, 8), random(2, 3, 5)) if modulated else None
    arguments = (random(2, 5, 8), random(2, 3, 8), modulation)
    torch.testing.assert_close(tuple(headed(*arguments)), tuple(plain(*arguments)))


@given(st.sampled_from([2, 4]), st.integers(1, 5))
def test_heads_share_out_each_patch_and_each_averages_its_own_channels(heads, slots):
    module = MultiHeadSlotAttention(8, 8, heads=heads).double()
    values = random(2, 1, 8).expand(-1, 6, -1)
    updates, attention = module.attend(random(2, slots, 8), random(2, 6, 8), values, None)
    torch.testing.assert_close(attention.sum(dim=1), torch.ones(2, 6).double())
    torch.testing.assert_close(updates, values[:, :1].expand(-1, slots, -1))
