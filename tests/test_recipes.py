import json

import pytest
from hypothesis import assume, given, strategies as st

from course_lib.errors import CourseError
from course_lib.models.config import (
    BroadcastDecoderConfig,
    CNNConfig,
    ImageModelConfig,
    MixerDecoderConfig,
    MLPDecoderConfig,
    ObjectivesConfig,
    PredictorConfig,
    SlotsConfig,
    VideoModelConfig,
    ViTConfig,
)
from course_lib.settings import changed_settings, flatten, override
from course_lib.training.optimisers import learning_rate
from course_lib.training.recipes import CATALOGUE, get_recipe


def test_topdown_coco_has_the_published_settings():
    published = {
        "steps": 500_000,
        "data.crop": "centre",
        "data.flip": True,
        "model.image_size": 224,
        "model.encoder.name": "vit_base_patch16_224.dino",
        "model.encoder.keys": False,
        "model.encoder.components": None,
        "model.encoder.smoothing": None,
        "model.encoder.hidden": 768,
        "model.slots.count": 7,
        "model.slots.width": 256,
        "model.slots.mlp_width": 1024,
        "model.slots.iterations": 3,
        "model.slots.initial": "gaussian",
        "model.slots.detach_last": False,
        "model.slots.kmeans": None,
        "model.top_down.codes": 512,
        "model.top_down.ema_decay": None,
        "model.top_down.start_neutral": False,
        "model.decoder": "autoregressive",
        "model.decoder.width": 768,
        "model.decoder.blocks": 4,
        "model.decoder.heads": 8,
        "model.decoder.positions": False,
        "model.decoder.input_masking": 0,
        "optimiser.batch_size": 64,
        "optimiser.clip_norm": 1,
        "optimiser.update_rate": 1,
        "evaluation.masks": "decoder",
        "evaluation.mask_size": 320,
    } | {f"model.top_down.{switch}": True for switch in ("channel", "quantize", "spatial", "shift")}
    recipe = get_recipe("topdown-coco")
    assert {key: flatten(recipe)[key] for key in published} == published
    rates = [learning_rate(recipe, step) for step in (4_999, 10_000, 110_000, 210_000)]
    assert rates == pytest.approx([2e-4, 4e-4, 2e-4, 1e-4])


def test_the_cosine_schedule():
    settings = "steps=110 optimiser.warmup_steps=10 optimiser.learning_rate=1"
    rates = [learning_rate(get_recipe("shapes-quick", settings), step) for step in (0, 10, 60, 109)]
    assert rates == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)


def test_the_rate_is_held_at_its_peak_before_it_falls():
    settings = "steps=110 optimiser.warmup_steps=10 optimiser.learning_rate=1 optimiser.hold=0.6"
    rates = [
        learning_rate(get_recipe("shapes-quick", settings), step) for step in (10, 70, 90, 109)
    ]
    assert rates == pytest.approx([1, 1, 0.5, 0], abs=2e-3)


@given(st.sampled_from(list(CATALOGUE)), st.integers(0, 2**40), st.floats(1e-9, 1e3))
def test_a_recipe_survives_json_and_the_command_line(name, seed, rate):
    recipe = get_recipe(name, {"seed": seed, "optimiser.learning_rate": rate})
    assert (recipe.seed, recipe.optimiser.learning_rate) == (seed, rate)
    blank, settings = type(recipe)("", 1), flatten(recipe)
    assert override(blank, json.loads(json.dumps(settings))) == recipe
    assert override(blank, [f"{key}={value}" for key, value in settings.items()]) == recipe


def test_a_range_belongs_to_its_field_and_not_to_its_name():
    recipe = get_recipe("things-study", "model.slots.kmeans.value_positions=0")
    assert recipe.model.slots.kmeans.value_positions == 0
    with pytest.raises(CourseError, match="sharpness should be greater than 0"):
        get_recipe("things-study", "model.slots.kmeans.sharpness=0")


@given(st.sampled_from(list(CATALOGUE)), st.sampled_from(list(CATALOGUE)))
def test_the_changed_settings_turn_one_recipe_into_another(one, other):
    base, goal = get_recipe(one), get_recipe(other)
    assume(base.medium == goal.medium)
    assert override(base, changed_settings(goal, base)) == goal
    assert bool(changed_settings(goal, base)) == (one != other)


def test_parts_are_swapped_and_switched_by_kind():
    swapped = get_recipe("topdown-coco", "model.decoder.layers=2 model.decoder=mlp steps=1e3")
    assert swapped.model.decoder == MLPDecoderConfig(layers=2) and swapped.steps == 1000
    for off in ("none", "off", False, None):
        assert get_recipe("topdown-coco", {"model.top_down": off}) == get_recipe(
            "dinosaur-coco", "name=topdown-coco"
        )
    assert get_recipe("photos-quick", "model.top_down=on") == get_recipe("photos-quick")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("step=3", "unknown key 'step'; did you mean steps"),
        ("batch_size=3", "did you mean optimiser.batch_size"),
        ("model.slots=3", "did you mean model.slots.count"),
        ("zzz=3", "course recipes"),
        ("steps", "KEY=VALUE"),
        ("steps=many", "steps should be a valid integer, not 'many'"),
        ("steps=0", "steps should be greater than 0"),
        ("steps=2.5", "valid integer"),
        ("seed=-1", "greater than or equal to 0"),
        ("optimiser.learning_rate=nan", "a finite number"),
        ("model.decoder.input_masking=1", "less than 1"),
        ("data.flip=maybe", "valid boolean"),
        ("data.crop=center", "'centre' or 'random'"),
        ("model.decoder=gan", "autoregressive or mlp or broadcast"),
        ("model.decoder.heads=7", "multiple"),
        ("model.top_down=none model.top_down.codes=4", "model.top_down is off"),
        ("model.encoder=cnn model.encoder.kernel=4", "odd"),
        ("model.encoder=cnn model.encoder.stride=3", "stride must divide"),
        ("model.encoder=cnn model.encoder.stride=2 evaluation.restarts=2", "stride must be 1"),
        ("model.encoder=cnn model.decoder=broadcast model.decoder.block=4", "block, must divide"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(CourseError, match=message):
        get_recipe("topdown-coco", setting)


@pytest.mark.parametrize(
    (
        "name",
        "patch",
        "slots",
        "width",
        "temperature",
        "reconstruction",
        "blocks",
        "layers",
        "crop",
    ),
    [
        ("movi-c", 8, 11, 128, 0.075, 0, 2, 4, "centre"),
        ("movi-e", 8, 15, 128, 0.075, 0, 2, 4, "centre"),
        ("ytvis", 16, 7, 64, 0.25, 1, 3, 3, "random"),
    ],
)
def test_videosaur_has_the_published_settings(
    name, patch, slots, width, temperature, reconstruction, blocks, layers, crop
):
    recipe = get_recipe(f"videosaur-{name}")
    assert recipe.model == VideoModelConfig(
        image_size=224,
        encoder=ViTConfig(f"vit_base_patch{patch}_224.dino", True, False, None, None, 1536, False),
        slots=SlotsConfig(slots, width, None, 3, None, "gaussian", width**-0.5, False, True, None),
        later_iterations=2,
        predictor=PredictorConfig(heads=4, start_neutral=False),
        top_down=None,
        decoder=MixerDecoderConfig(blocks, 4, 1024, layers, None),
        objectives=ObjectivesConfig(0.1, reconstruction, 0, 0, 1, temperature, False, None),
        as_released=True,
        motion_cue=False,
        channel_mixing=0,
    )
    data, optimiser = recipe.data, recipe.optimiser
    assert (data.crop, data.flip, data.clip_frames, data.clip_stride) == (crop, True, 4, 4)
    assert (recipe.steps, optimiser.batch_size, optimiser.clip_norm) == (100_000, 128, 0.05)
    rates = [learning_rate(recipe, step) for step in (1_249, 2_500, 100_000)]
    assert rates == pytest.approx([2e-4, 4e-4, 2e-4])


def differences(name, other):
    own, theirs = flatten(get_recipe(name)), flatten(get_recipe(other))
    return {key: value for key, value in own.items() if theirs.get(key, ...) != value} | {
        "name": ""
    }


MOVI = {
    "data.flip": False,
    "model.slots.width": 128,
    "model.slots.mlp_width": 512,
    "model.top_down.codes": 128,
    "evaluation.mask_size": 128,
}


@pytest.mark.parametrize(
    ("dataset", "published"),
    [
        ("coco", {}),
        ("voc", {"steps": 250_000, "data.crop": "random", "model.slots.count": 6}),
        ("movi-c", MOVI | {"model.slots.count": 11}),
        ("movi-e", MOVI | {"model.slots.count": 24}),
    ],
)
def test_the_other_datasets_differ_from_coco_only_as_published(dataset, published):
    assert differences(f"topdown-{dataset}", "topdown-coco") == published | {"name": ""}
    baseline = differences(f"dinosaur-{dataset}", f"topdown-{dataset}")
    assert baseline == {"name": "", "model.top_down": None}


def test_clevr6_has_the_settings_of_the_original_slot_attention():
    recipe = get_recipe("slots-clevr6")
    assert recipe.model == ImageModelConfig(
        image_size=128,
        encoder=CNNConfig(width=64, layers=4, kernel=5, positions=True),
        slots=SlotsConfig(count=7, width=64, mlp_width=128, iterations=3),
        top_down=None,
        decoder=BroadcastDecoderConfig(width=64, layers=5, upsamplings=4, kernel=5),
    )
    assert (recipe.steps, recipe.optimiser.batch_size) == (500_000, 64)
    assert recipe.optimiser.clip_norm is None and not recipe.data.flip
    rates = [learning_rate(recipe, step) for step in (4_999, 100_000, 200_000)]
    assert rates == pytest.approx([2e-4 * 0.5**0.05, 2e-4, 1e-4], rel=1e-4)
    assert differences("slots-clevr6", "topdown-clevr6") == {"name": "", "model.top_down": None}
