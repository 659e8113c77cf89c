"""Backbones beyond plain ViTs, and slot attention with several heads."""

import pytest
import timm
import torch
from hypothesis import given, strategies as st
from support import random, scrambled, tiny_clips, tiny_vit

from course_lib.extras import FrozenGrid, MultiHeadSlotAttention
from course_lib.nn import FrozenViT, SlotAttention
from course_lib.nn.modulation import Modulation
from course_lib.training import evaluate, load_model, train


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
