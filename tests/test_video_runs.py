"""Training and scoring a video model."""

import json

import pytest
import torch
from support import TINY_CLIPS, Recorder, arguments, tiny_clips, tiny_vit
from typer.testing import CliRunner

from course_lib.cli import app
from course_lib.data.scenes import MovingScenes
from course_lib.data.transforms import label_view
from course_lib.errors import CourseError
from course_lib.metrics import fg_ari, mbo
from course_lib.nn.backbone import FrozenViT
from course_lib.training.evaluation import evaluate, scoring
from course_lib.training.evaluation.scores import MetricAccumulator
from course_lib.training.evaluation.scoring import add_video
from course_lib.training.hardware import Hardware
from course_lib.training.inference import inferring, label_maps, segment
from course_lib.training.loader import FeatureLoader
from course_lib.training.loading import build_model, load_model
from course_lib.training.loop import train
from course_lib.training.recipes import get_recipe
from course_lib.training.run_folder import WEIGHTS
from course_lib.training.sources import (
    first_clips,
    train_dataset,
    training_views,
    validation_dataset,
)

CPU = Hardware.choose("cpu", "fp32")


def test_swapping_two_slots_midway_lowers_the_video_score_and_not_the_frames():
    true = torch.stack(
        [label_view(ids, 56) for ids in MovingScenes("moving", "train", 1).instances(0)]
    )
    swapped, kept, broken = true.clone(), MetricAccumulator(), MetricAccumulator()
    swapped[4:] = torch.tensor([0, 2, 1, 3, 4, 5])[true[4:]]
    add_video(kept, true, true)
    add_video(broken, swapped, true)
    assert set(kept.means().values()) == {1}
    scores = broken.means()
    assert scores["frame_fg_ari"] == scores["frame_mbo"] == 1
    assert max(scores["fg_ari"], scores["mbo"], scores["miou"]) < 0.9


def test_frames_without_objects_are_left_out():
    true, accumulator = torch.zeros(3, 2, 2, dtype=torch.long), MetricAccumulator()
    add_video(accumulator, true, true)
    assert not accumulator.means()
    true[1, 0] = 1
    add_video(accumulator, torch.zeros_like(true), true)
    assert accumulator.means()["frame_mbo"] == 2 / 4 and accumulator.means()["mbo"] == 2 / 12


def test_the_cache_gives_the_features_keys_and_flow_of_the_same_clips():
    backbone, batches = FrozenViT("test_vit", 48, pretrained=False), []
    for cache in (True, False):
        recipe = tiny_clips(steps=20, data__cache=cache, data__flip=True)
        clips = training_views(recipe, train_dataset(recipe, None), backbone.side)
        loader = FeatureLoader(clips, backbone, recipe, CPU, Recorder())
        assert (loader.cache is not None) == cache
        batches.append(list(loader.batches(range(5))))
    torch.testing.assert_close(*batches, rtol=1e-3, atol=1e-4)
    assert {name: part.shape[-1] for name, part in batches[0][0].items()} == loader.widths
    assert batches[0][0]["flow"].shape == (2, recipe.data.clip_frames, 9, 2)


@pytest.mark.parametrize("alone", ["similarity", "reconstruction", "next_frame", "flow"])
def test_each_objective_trains_alone(tmp_path, alone):
    weights = {"similarity": 0, "reconstruction": 0} | {alone: 1}
    recipe = tiny_clips(steps=30, **{f"model__objectives__{k}": v for k, v in weights.items()})
    losses = [record[alone] for record in train(recipe, tmp_path / "run").history()]
    assert sum(losses[-6:]) < 0.9 * sum(losses[:6])


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    recipe = tiny_clips(model__top_down="on", data__camera_motion=True)
    whole = train(recipe, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "broken", monitor=Recorder(stop_at=4))
    resumed = train(recipe, tmp_path / "broken", monitor=(monitor := Recorder()))
    assert "Resuming after step 4" in monitor.text and resumed.recipe() == recipe
    torch.testing.assert_close(resumed.load(WEIGHTS), whole.load(WEIGHTS), rtol=0, atol=0)
    with pytest.raises(CourseError, match="other settings"):
        train(tiny_vit(), whole.path)


def test_scores_are_the_metrics_of_whole_videos_from_several_starts(tmp_path, davis, monkeypatch):
    monkeypatch.setattr(scoring, "DRAWS", 3)
    run = train(recipe := tiny_clips(), tmp_path / "run", davis)
    scores, model, source = (
        evaluate(run.path),
        load_model(run.path),
        validation_dataset(recipe, davis),
    )
    expected = []
    for seed, video in enumerate((0, 0, 1, 1)):
        frames = first_clips(recipe, validation_dataset(recipe, davis), 9, 99)[video]
        predicted = label_maps(segment(model, frames, CPU, seed).slot_attention, 32)
        true = torch.stack([label_view(ids, 32) for ids in source.instances(video)])
        whole = [metric(predicted[None], true[None])[0] for metric in (fg_ari, mbo)]
        expected.append([*whole, *(metric(predicted, true).nanmean() for metric in (fg_ari, mbo))])
    actual = [scores.model[name] for name in ("fg_ari", "mbo", "frame_fg_ari", "frame_mbo")]
    assert actual == pytest.approx(torch.tensor(expected).mean(dim=0).tolist())
    assert "2 whole videos of davis/val" in str(scores) and "2 random starts" in str(scores)
    assert scores.protocol["samples_without_objects"] == 0


def test_known_features_are_used_again_and_change_nothing(tmp_path, monkeypatch):
    known, runs = {}, [train(r, tmp_path / r.name).path for r in (tiny_clips(), tiny_vit())]
    expected = [evaluate(run) for run in runs]
    assert [evaluate(run, cache=known) for run in runs] == expected
    monkeypatch.setattr(FrozenViT, "forward", None)
    assert [evaluate(run, cache=known) for run in runs] == expected


def test_chunks_are_scored_apart_and_the_rest_is_dropped(tmp_path, davis):
    run = train(tiny_clips(), tmp_path / "run", davis)
    assert evaluate(run.path, chunk_frames=4).protocol["samples"] == 7 // 4 + 8 // 4
    single = evaluate(run.path, chunk_frames=1).model
    assert single["mbo"] == pytest.approx(single["frame_mbo"])
    with pytest.raises(CourseError, match="no video of davis/val has 9 frames"):
        evaluate(run.path, chunk_frames=9)


def test_the_command_trains_and_scores(tmp_path, davis):
    run, runner = str(tmp_path / "run"), CliRunner()
    trained = runner.invoke(
        app, ["train", "clips-quick", "--out", run, "--set", *arguments(TINY_CLIPS)]
    )
    assert trained.exit_code == 0
    result = json.loads(
        runner.invoke(app, ["evaluate", run, "--data", str(davis), "--json"]).stdout
    )
    for scores in (result, result["baselines"]["grid"], result["baselines"]["kmeans"]):
        assert all(
            -1 <= scores[k] <= 1 for k in ("fg_ari", "mbo", "miou", "frame_fg_ari", "frame_mbo")
        )
    assert result["protocol"]["unit"] == "whole video" and "mbo_class" not in result


def test_data_that_cannot_train_is_named_before_the_first_step(tmp_path, davis):
    with pytest.raises(CourseError, match="davis has no optical flow"):
        train(tiny_clips(model__objectives__flow=1), tmp_path / "run", davis)
    for frame in sorted((davis / "JPEGImages/480p/bus").iterdir())[2:]:
        frame.unlink()
    with pytest.raises(CourseError, match=r"480p.bus is too short.*it has 2"):
        train(tiny_clips(), tmp_path / "run", davis)
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.objectives.offset=4", "no two frames that are 4 apart"),
        ("model.objectives.similarity=0 model.objectives.reconstruction=0", "nothing to learn"),
        ("model.objectives.temperature=0", "greater than 0"),
        ("model.predictor.heads=3", "multiple of model.predictor.heads"),
        ("model.decoder.heads=3", "multiple of model.decoder.heads"),
        ("model.decoder=autoregressive", "mixer or mlp"),
        ("model.encoder.residual=true", "needs model.encoder.components"),
        ("data.scenes=things", "'look-alike' or 'traffic'"),
    ],
)
def test_a_bad_video_setting_is_named(setting, message):
    with pytest.raises(CourseError, match=message):
        get_recipe("videosaur-ytvis", setting)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["videosaur-movi-c", "videosaur-movi-e", "videosaur-ytvis"])
def test_a_papers_recipe_takes_steps_at_its_real_size(tmp_path, davis, name):
    recipe = get_recipe(name, "steps=2 optimiser.batch_size=1 model.encoder.pretrained=false")
    history = train(recipe, tmp_path / "run", davis).history()
    patches = 784 if "movi" in name else 196
    chance = 0.1 * torch.tensor(patches).log().item()
    assert [record["similarity"] for record in history] == pytest.approx([chance] * 2, rel=0.01)


def test_slots_stay_in_full_precision_when_a_model_tracks_in_bf16():
    hardware = Hardware.choose("cpu", "bf16")
    model, frames = build_model(tiny_clips(model__top_down="on"), hardware), torch.randn(1, 3, 9, 8)
    with inferring(model, hardware):
        assert model.track(frames, frames).frames[-1].final.slots.dtype == torch.float32
