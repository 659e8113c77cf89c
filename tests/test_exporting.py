"""Slots, codes and masks for a whole dataset."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import tiny_clips, tiny_vit
from typer.testing import CliRunner

from course_lib.cli import app
from course_lib.errors import CourseError
from course_lib.training import (
    Hardware,
    export,
    first_images,
    load_model,
    segment,
    train,
    train_dataset,
)

CPU = Hardware.choose("cpu", "fp32")


def test_each_row_is_the_models_result_for_that_image(tmp_path):
    recipe = tiny_vit(data__train_scenes=21, model__slots__initial="learned")
    run = train(recipe, tmp_path / "run")
    folder = export(run.path, tmp_path / "arrays", device="cpu")
    images = first_images(recipe, train_dataset(recipe, None), 21)
    expected = segment(load_model(run.path, "cpu"), images, CPU)
    for name, wanted in (
        ("slots", expected.slots),
        ("codes", expected.codes),
        ("decoder_masks", expected.decoder.half()),
        ("slot_attention_masks", expected.slot_attention.half()),
    ):
        stored = torch.from_numpy(np.load(folder / f"{name}.npy"))
        torch.testing.assert_close(stored, wanted, rtol=1e-3, atol=1e-3)


def test_the_command_exports_every_frame_of_a_split(tmp_path, davis):
    run = train(tiny_clips(), tmp_path / "run", davis)
    words = ["export", str(run.path), "--out", str(tmp_path / "out"), "--split", "validation"]
    assert CliRunner().invoke(app, words).exit_code == 0
    index = pd.read_csv(tmp_path / "out" / "index.csv")
    assert list(index["frame"]) == [*range(7), *range(8)] and "dog" in index["name"][7]
    assert np.load(tmp_path / "out" / "slots.npy").shape == (15, 6, 64)
    assert not (tmp_path / "out" / "codes.npy").exists()


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path, photos):
    run = train(tiny_vit(), tmp_path / "run")
    with pytest.raises(CourseError, match="exists"):
        export(run.path, photos)
    (photos / "4.png").write_bytes((photos / "4.png").read_bytes()[:900])
    with pytest.raises(CourseError, match=r"4\.png"):
        export(run.path, tmp_path / "out" / "arrays", photos)
    assert not list((tmp_path / "out").iterdir())
