import plain_model
import pytest
import torch
from support import (
    SMALL_PAPER_MODEL,
    assert_same_values_and_gradients,
    random,
    scrambled,
    tiny_pixels,
    tiny_vit,
)

from course_lib.extras import Smoothing, stop_at_keys
from course_lib.extras.features import PrincipalComponents
from course_lib.models.image import ImageModel
from course_lib.nn.backbone import FrozenViT
from course_lib.training.recipes import get_recipe

RECIPES = {
    "paper": get_recipe("topdown-coco", SMALL_PAPER_MODEL),
    "study": tiny_vit(),
    "pixels": tiny_pixels(),
    "pixels, top-down": tiny_pixels(model__top_down="on", model__top_down__codes=9),
    "broadcast": tiny_pixels(model__decoder="broadcast", model__slots__kmeans="none"),
    "learned": tiny_vit(model__slots__initial="learned", model__slots__detach_last=True),
    "mlp": tiny_vit(model__decoder="mlp", model__decoder__width=16),
    "no codebook": tiny_vit(model__top_down__quantize=False),
    "spatial only": tiny_vit(model__top_down__channel=False),
    "dinosaur": get_recipe("topdown-coco", SMALL_PAPER_MODEL.replace("down.codes=9", "down=none")),
}


def images(size):
    return torch.randint(256, (3, 3, size, size), dtype=torch.uint8)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("name", RECIPES)
def test_gradients_reach_every_trainable_parameter(name, bf16):
    model = ImageModel(RECIPES[name].model)
    # A new codebook has no error, and each pass of an autoregressive decoder hides some inputs.
    for _ in range(20 if model.config.decoder.kind == "autoregressive" else 2):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            output = model(model.backbone(images(model.config.image_size)).float())
        sum(output.losses.values()).backward()
    assert output.decoded.masks.dtype == output.grouped.final.slots.dtype == torch.float32
    for key, parameter in model.named_parameters():
        if key.startswith("backbone."):
            assert parameter.grad is None
        elif parameter.requires_grad:
            assert parameter.grad.isfinite().all() and parameter.grad.abs().max() > 1e-9, key


def test_the_benchmarks_plain_model_computes_the_same_loss_and_gradients():
    model = scrambled(ImageModel(RECIPES["paper"].model)).eval()
    model.grouping.quantizer.filled.fill_(True)
    features = random(2, 9, 64)
    torch.manual_seed(1)
    tuned = sum(model(features).losses.values())
    torch.manual_seed(1)
    plain = plain_model.loss(model, features)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert_same_values_and_gradients([tuned], [plain], trained)


@pytest.mark.parametrize(
    ("name", "size", "width"),
    [
        ("vit_small_patch16_224.dino", 32, 384),
        ("vit_base_patch8_224.dino", 16, 768),
        ("vit_small_patch14_dinov2.lvd142m", 28, 384),
        ("vit_small_patch14_reg4_dinov2.lvd142m", 28, 384),
        ("vit_base_patch16_224.mae", 32, 768),
    ],
)
def test_a_backbone_gives_its_last_blocks_patch_tokens(name, size, width):
    backbone, batch = FrozenViT(name, size, pretrained=False).train(), images(size)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    (grid,) = backbone.vit.forward_intermediates(
        (batch / 255 - mean) / std, indices=1, intermediates_only=True
    )
    assert not backbone.vit.training
    assert grid.shape == (3, width, 2, 2) and (backbone.side, backbone.width) == (2, width)
    torch.testing.assert_close(backbone(batch), grid.flatten(2).mT, atol=1e-4, rtol=1e-4)


def test_a_backbone_can_stop_at_its_last_keys():
    whole, cut = (FrozenViT("test_vit", 48, pretrained=False) for _ in range(2))
    cut, batch = stop_at_keys(cut), images(48)
    expected = whole.features_and_keys(batch)[1]
    assert all(torch.equal(part, expected) for part in (cut(batch), *cut.features_and_keys(batch)))


def test_smoothing_tightens_each_kind_of_patch_and_keeps_the_kinds_apart():
    kinds = 4 * torch.eye(16)[:3, None]
    features = kinds + 0.3 * torch.randn(3, 20, 16)
    smoothed = Smoothing(0.1)(features.flatten(0, 1)[None]).view_as(features)
    assert smoothed.std(dim=1).mean() < 0.5 * features.std(dim=1).mean()
    torch.testing.assert_close(smoothed.mean(dim=1), features.mean(dim=1), atol=0.1, rtol=0)
    torch.testing.assert_close(Smoothing(1e-4)(features), features)


def test_principal_components_are_centred_uncorrelated_and_ordered():
    features = 3 + torch.randn(50, 20, 12) @ torch.randn(12, 12)
    components = PrincipalComponents(12, 4)
    components.fit(features)
    reduced = components(features).flatten(0, 1)
    normed = torch.nn.functional.layer_norm(features, [12]).flatten(0, 1)
    largest = torch.linalg.svdvals(normed - normed.mean(dim=0))[:4] ** 2
    close = {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(reduced.mean(dim=0), torch.zeros(4), **close)
    torch.testing.assert_close(reduced.T.cov(), torch.diag(largest / largest.mean()), **close)


def test_one_training_pass_never_reads_a_value_on_the_host():
    """Meta tensors have no values, so any branch on one, which would stall a GPU, raises."""
    model = ImageModel(RECIPES["paper"].model).to("meta")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *args, **kwargs: torch.no_grad())
        sum(model(torch.empty(2, 9, 64, device="meta")).losses.values()).backward()
    assert model.initial_slots.mean.grad.is_meta
