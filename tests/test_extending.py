"""A user's own model class, settings and dataset."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from pydantic import PositiveInt
from support import ROOT, TINY_PIXELS, Recorder, arguments, tiny_clips, tiny_pixels, tiny_vit
from test_training import assert_same_run, contents
from typer.testing import CliRunner

from course_lib import CourseError, Segmenter, override, segment, segment_video
from course_lib.cli import app
from course_lib.data import LabelledVideoDataset, MovingScenes, Scenes
from course_lib.models import ImageModel, ImageModelConfig, MLPDecoderConfig, VideoModel
from course_lib.nn import MLPDecoder
from course_lib.training import (
    Hardware,
    RunFolder,
    Trainer,
    build_model,
    evaluate,
    get_recipe,
    load_model,
    train,
)
from course_lib.viz import curves

PICTURE = Scenes("things", "validation", 1).image(0)
CPU = Hardware.choose("cpu", "fp32")


class Mirrored(ImageModel):
    """It has no new weights, so only its name tells it from its base."""

    def forward(self, features, start=None):
        output = super().forward(features.flip(1), start)
        output.losses["own"] = 0.1 * output.grouped.final.slots.square().mean()
        return output


@pytest.mark.parametrize("page", ["extending.md", "library.md"])
def test_the_examples_of_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    # The photo model would download its backbone, and the steps only take time.
    code = "\n".join(blocks).replace('"photos",', '"shapes",').replace('"steps": 200', '"steps": 2')
    (tmp_path / "examples.py").write_text(code.replace("steps=20", "steps=2"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "examples", raising=False)
    __import__("examples")
    runs = [RunFolder(folder) for folder in (tmp_path / "runs").iterdir()]
    assert len(runs) == code.count('"runs/') and all(run.is_finished() for run in runs)


def test_a_run_opens_only_with_its_own_class(tmp_path):
    own = train(tiny_pixels(), tmp_path / "own", build=Mirrored)
    plain = train(tiny_pixels(), tmp_path / "plain")
    before = contents(own.path)
    for call in (load_model, evaluate, Segmenter, partial(train, tiny_pixels())):
        with pytest.raises(CourseError, match=r"class test_extending:Mirrored, not .*:ImageModel"):
            call(own.path)
        with pytest.raises(CourseError, match=r":ImageModel, not with test_extending:Mirrored"):
            call(plain.path, build=Mirrored)
    assert contents(own.path) == before
    assert type(load_model(own.path, build=lambda config: Mirrored(config))) is Mirrored


def test_a_run_never_imports_the_class_that_it_names(tmp_path, monkeypatch):
    run = train(tiny_pixels(), tmp_path / "run")
    (tmp_path / "unwanted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = json.loads((run.path / "run.json").read_text())
    manifest["model"]["class_name"] = "unwanted:Model"
    (run.path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(CourseError, match="--build unwanted:Model"):
        load_model(run.path)


@pytest.mark.parametrize("restarts", [1, 4])
@pytest.mark.parametrize("masks", ["decoder", "slot_attention"])
def test_segmenting_runs_a_subclasss_forward_pass(tmp_path, restarts, masks):
    recipe = tiny_pixels(evaluation__restarts=restarts, evaluation__masks=masks)
    run = train(recipe, tmp_path / "run", build=Mirrored)
    picture = Scenes("shapes", "validation", 1).image(0)
    found = segment(run.path, picture, build=Mirrored)
    plain = Segmenter(run.path, build=Mirrored)
    plain.model.__class__ = ImageModel
    turned = plain.photo(picture[::-1, ::-1].copy())
    torch.testing.assert_close(found.slots, turned.slots)
    assert not torch.allclose(found.soft_masks, plain.photo(picture).soft_masks, atol=1e-4)
    assert torch.equal(next(segment_video(run.path, [picture], build=Mirrored)).slots, found.slots)


def test_segmenting_runs_a_video_subclasss_tracking(tmp_path):
    class Blank(VideoModel):
        def track(self, target, keys, memory=None):
            return super().track(0 * target, torch.ones_like(keys), memory)

    segmenter = Segmenter(train(tiny_clips(), tmp_path / "run", build=Blank).path, build=Blank)
    (one,), (other,) = (segmenter.video([picture]) for picture in (PICTURE, 255 - PICTURE))
    assert torch.equal(one.slots, other.slots)


def test_a_models_own_loss_is_logged_and_plotted(tmp_path):
    history = train(tiny_pixels(), tmp_path / "run", build=Mirrored).history()
    (axis,) = (axis for axis in curves(history).axes if axis.get_title() == "own")
    assert list(axis.lines[0].get_ydata()) == [record["own"] for record in history]


def test_starting_from_a_trained_model_keeps_its_weights_and_components(tmp_path, photos):
    first = train(tiny_vit(), tmp_path / "first")
    recipe = tiny_vit(steps=1, optimiser__learning_rate=1e-12)
    models = []

    def trained(config):
        models.append(load_model(first.path, "cpu"))
        return models[-1]

    second = train(recipe, tmp_path / "second", photos, "cpu", build=trained)
    before, after = (
        {k: v for k, v in r.weights().items() if "quantizer" not in k} for r in (first, second)
    )
    torch.testing.assert_close(after, before)
    assert models[0].training and type(load_model(second.path)) is ImageModel
    with pytest.raises(CourseError, match=r"other settings than the recipe's: model\.slots\.count"):
        train(tiny_vit(model__slots__count=3), tmp_path / "third", build=trained)


def test_a_backbone_that_is_not_frozen_is_refused(tmp_path):
    class Thawed(ImageModel):
        def build_backbone(self):
            return super().build_backbone().requires_grad_()

    with pytest.raises(CourseError, match="neither trained nor saved"):
        train(tiny_vit(), tmp_path / "run", build=Thawed)
    assert not (tmp_path / "run").exists()


def test_local_backbone_weights_cannot_change_under_a_run(tmp_path):
    vit = timm.create_model("test_vit", num_classes=0)
    timm.models.save_for_hf(vit, tmp_path / "vit", safe_serialization=True)
    name = f"local-dir:{tmp_path / 'vit'}"
    recipe = tiny_vit(
        model__encoder__name=name, model__encoder__pretrained=True, evaluation__image_size=64
    )
    run = train(recipe, tmp_path / "run")
    assert evaluate(run.path).step == 6
    vit.blocks[0].mlp.fc1.weight.data[0, 0] += 0.01
    timm.models.save_for_hf(vit, tmp_path / "vit", safe_serialization=True)
    for call in (load_model, evaluate, Segmenter, partial(train, recipe)):
        with pytest.raises(CourseError, match="backbone's weights are no longer those"):
            call(run.path)


def test_a_mistake_in_a_subclass_keeps_its_own_traceback(tmp_path):
    class Mistaken(ImageModel):
        def build_decoder(self, out_width):
            return MLPDecoder(out_width, depht=3)

    with pytest.raises(TypeError, match="depht") as caught:
        train(tiny_vit(), tmp_path / "run", build=Mistaken)
    assert caught.traceback[-1].name == "build_decoder"


@dataclass(frozen=True)
class TinyDecoderConfig:
    kind: ClassVar[str] = "tiny"
    width: PositiveInt = 5


@dataclass(frozen=True)
class OwnConfig(ImageModelConfig):
    decoder: MLPDecoderConfig | TinyDecoderConfig = TinyDecoderConfig()
    sizes: tuple[int, ...] = (1, 2)


class OwnModel(ImageModel):
    config_class = OwnConfig

    def build_decoder(self, out_width):
        sizes = (self.config.slots.width, out_width, self.backbone.side)
        return MLPDecoder(*sizes, self.config.decoder.width)


def test_settings_that_no_class_declares_build_nothing(tmp_path):
    recipe = tiny_pixels()
    unknown = replace(recipe, model=replace(recipe.model, decoder=TinyDecoderConfig()))
    with pytest.raises(TypeError, match="no decoder is known for TinyDecoderConfig"):
        ImageModel(unknown.model)
    with pytest.raises(CourseError, match="config_class"):
        train(unknown, tmp_path / "run")


def test_own_settings_are_checked_stored_and_compared(tmp_path):
    settings = TINY_PIXELS | {"model.decoder": "tiny", "model.decoder.width": "7"}
    recipe = get_recipe("shapes-quick", settings | {"model.sizes": [3]}, OwnModel)
    run = train(recipe, tmp_path / "run", build=OwnModel)
    model = load_model(run.path, build=OwnModel)
    assert run.recipe() == recipe and model.decoder.first.out_features == 7
    assert model.config.sizes == (3,)
    with pytest.raises(CourseError, match="width should be greater than 0"):
        override(recipe, "model.decoder.width=0")
    with pytest.raises(CourseError, match=r"model\.decoder\.width is 7, not 8"):
        train(override(recipe, "model.decoder.width=8"), run.path, build=OwnModel)
    with pytest.raises(CourseError, match="--build test_extending:OwnModel"):
        evaluate(run.path)


def test_a_model_states_its_parameter_groups():
    class SlowDecoder(ImageModel):
        def parameter_groups(self, update_rate):
            return [{"params": self.decoder.parameters(), "lr_scale": 0.25}]

    recipe = tiny_pixels(optimiser__warmup_steps=0)
    model = build_model(recipe, CPU, SlowDecoder)
    weights = [model.decoder.first.weight, model.grouping.slot_attention.to_value.weight]
    before = [weight.detach().clone() for weight in weights]
    Trainer(model, recipe, CPU).step({"features": torch.randn(2, 1024, 3)})
    # Adam's first step moves a weight by the learning rate.
    moved = [(weight - old).abs().max().item() for weight, old in zip(weights, before, strict=True)]
    assert np.divide(moved, recipe.optimiser.learning_rate) == pytest.approx([0.25, 1], rel=0.02)


MODULE = """
from dataclasses import dataclass
from course_lib.models import ImageModel, ImageModelConfig

@dataclass(frozen=True)
class Config(ImageModelConfig):
    gain: float = 1.0

class Louder(ImageModel):
    config_class = Config
    def target(self, features):
        return self.config.gain * features
"""


def test_the_commands_import_a_class_when_the_user_names_it(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "loud_models.py").write_text(MODULE)

    def course(words):
        return CliRunner().invoke(app, words.split())

    tiny = " ".join(arguments(TINY_PIXELS))
    for words in (f"train shapes-quick --out run --set {tiny} model.gain=2", "evaluate run"):
        assert course(f"{words} --build loud_models:Louder").exit_code == 0
    assert course("segment run photos --out out --build loud_models.py:Louder").exit_code == 0
    assert len(list((tmp_path / "out").glob("*.mask.png"))) == 10
    assert "model.gain=1.0" in course("recipes shapes-quick --build loud_models:Louder").stdout
    for option, message in {
        "": "--build loud_models:Louder",
        "--build nowhere:Louder": "cannot import nowhere",
        "--build loud_models:Quiet": "has no class Quiet",
        "--build Louder": "MODULE:CLASS",
    }.items():
        assert message in str(course(f"evaluate run {option}").exception)


@pytest.mark.slow
def test_several_processes_train_a_class_from_a_file(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "loud_models.py").write_text(MODULE)
    command = [sys.executable, "-m", "course_lib.cli", "train", "shapes-quick", "--out", "run"]
    command += ["--build", "code/loud_models.py:Louder", "--processes", "2", "--device", "cpu"]
    subprocess.run([*command, "--set", *arguments(TINY_PIXELS)], cwd=tmp_path, check=True)
    assert RunFolder(tmp_path / "run").model_record().class_name == "loud_models:Louder"


def test_the_smoke_size_changes_nothing_outside_the_notebooks(tmp_path, monkeypatch):
    asked = []
    create = timm.create_model

    def record(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, False, **options)

    monkeypatch.setenv("COURSE_SIZE", "smoke")
    monkeypatch.setattr(timm, "create_model", record)
    Segmenter("things")
    assert asked == [True]


def pairs(split, count=8):
    scenes = Scenes("shapes", split, count)
    return [(scenes.image(index), scenes.labels(index).instances) for index in range(count)]


@pytest.mark.parametrize(
    "convert",
    [
        lambda image, mask: image,
        lambda image, mask: (Image.fromarray(image), 3),
        lambda image, mask: (
            torch.from_numpy(image).permute(2, 0, 1),
            torch.from_numpy(mask)[None],
        ),
    ],
)
def test_a_dataset_object_trains_as_the_same_scenes_do(tmp_path, convert):
    data = [convert(*pair) for pair in pairs("train")]
    run = train(tiny_pixels(), tmp_path / "object", data)
    assert_same_run(run, train(tiny_pixels(), tmp_path / "scenes"))
    with pytest.raises(CourseError, match=r"other data \(list"):
        train(tiny_pixels(), run.path, data[:-1])


def test_a_dataset_object_is_scored_without_what_the_run_trained_on(tmp_path):
    run = train(tiny_pixels(), tmp_path / "object", pairs("train"))
    expected = evaluate(train(tiny_pixels(), tmp_path / "scenes").path).model
    scores = evaluate(run.path, pairs("train", 2) + pairs("validation", 6))
    assert scores.model == {key: expected[key] for key in ("fg_ari", "mbo", "miou")}
    assert scores.protocol["samples_trained_on"] == 2
    with pytest.raises(CourseError, match="can't open its own data"):
        evaluate(run.path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "is empty"),
        (iter([PICTURE]), "has a length and items"),
        ([PICTURE, torch.rand(3, 8, 8)], "item 1 of the list: .* not float32"),
    ],
)
def test_an_unusable_dataset_object_is_named(tmp_path, data, message):
    with pytest.raises(CourseError, match=message):
        train(tiny_pixels(), tmp_path / "run", data)


def test_a_video_dataset_needs_only_lengths_frames_and_instances(tmp_path):
    class Clips(LabelledVideoDataset):
        def __init__(self, split, count):
            self.scenes = MovingScenes("moving", split, count)
            self.lengths = [8] * count

        def frames(self, video, start=0):
            return self.scenes.frames(video, start)

        def instances(self, video):
            return self.scenes.instances(video)

    run = train(tiny_clips(), tmp_path / "run", Clips("train", 3), monitor=(recorder := Recorder()))
    assert "3 videos from Clips" in recorder.text
    assert_same_run(run, train(tiny_clips(), tmp_path / "scenes"))
    assert evaluate(run.path, Clips("train", 3)).protocol["includes_training_data"]
    with pytest.raises(CourseError, match="needs a folder or a VideoDataset, not list"):
        train(tiny_clips(), tmp_path / "other", [PICTURE])
