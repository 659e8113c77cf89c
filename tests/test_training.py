import json
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
import torch
from PIL import Image
from support import TINY_PIXELS, Recorder, arguments, tiny_pixels, tiny_vit
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from course_lib.errors import CourseError
from course_lib.training import loop
from course_lib.training.hardware import Hardware
from course_lib.training.loading import build_model, load_model
from course_lib.training.loop import Trainer, train
from course_lib.training.run_folder import LOG, MANIFEST, RESUME, WEIGHTS, RunFolder

MUON = {"optimiser__name": "muon", "optimiser__weight_decay": 0.05}


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*") if file.is_file()}


def assert_same_run(one, other):
    torch.testing.assert_close(one.load(RESUME), other.load(RESUME), rtol=0, atol=0)
    torch.testing.assert_close(one.load(WEIGHTS), other.load(WEIGHTS), rtol=0, atol=0)


def test_training_lowers_the_loss_and_leaves_a_whole_run(tmp_path):
    recipe = tiny_vit(steps=40)
    run = train(recipe, tmp_path / "run", device="cpu")
    history = run.history()
    assert [record["step"] for record in history] == list(range(1, 41))
    assert history[-1]["reconstruction"] < 0.8 * history[0]["reconstruction"]
    assert 1 < history[-1]["perplexity"] <= 40
    assert set(contents(run.path)) == {MANIFEST, WEIGHTS, RESUME, LOG}
    assert run.recipe() == recipe and run.step() == 40
    weights = run.load(WEIGHTS)
    assert not any("backbone" in key for key in weights)
    loaded = load_model(run.path, "cpu").state_dict()
    assert all(torch.equal(loaded[key], value) for key, value in weights.items())


@pytest.mark.parametrize("changes", [{}, {"data__crop": "random"}, {"precision": "bf16"}, MUON])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(
    tmp_path, photos, saving_every_step, changes
):
    recipe = tiny_vit(**changes)
    unbroken = train(recipe, tmp_path / "unbroken", photos, "cpu")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path / "run", photos, "cpu", Recorder(stop_at=4))
    with (tmp_path / "run" / LOG).open("a") as log:
        log.write('{"step": 5, "recon')
    resumed = train(recipe, tmp_path / "run", photos, "cpu", recorder := Recorder())
    assert "Resuming after step 4" in recorder.text
    assert_same_run(resumed, unbroken)
    losses = [[record["reconstruction"] for record in r.history()] for r in (resumed, unbroken)]
    assert losses[0] == losses[1]


def test_a_stop_between_the_two_last_files_is_made_good(tmp_path):
    run = train(tiny_pixels(), tmp_path / "run", device="cpu")
    before = contents(run.path)
    (run.path / WEIGHTS).unlink()
    assert contents(train(tiny_pixels(), run.path, device="cpu").path) == before


def test_seeds_differ_and_the_callers_random_numbers_are_left_alone(tmp_path):
    state = torch.get_rng_state()
    one, other = (train(tiny_pixels(seed=s), tmp_path / str(s), device="cpu") for s in (0, 1))
    assert torch.equal(torch.get_rng_state(), state)
    assert one.history()[0]["reconstruction"] != other.history()[0]["reconstruction"]


def test_a_run_is_never_overwritten(tmp_path, photos):
    run = train(tiny_pixels(), tmp_path / "run", photos)
    before = contents(run.path)
    train(tiny_pixels(), run.path, photos, monitor=(recorder := Recorder()))
    assert "finished" in recorder.text
    with pytest.raises(CourseError, match="seed is 0, not 1"):
        train(tiny_pixels(seed=1), run.path, photos)
    Image.new("RGB", (40, 40)).save(photos / "0.png")
    for data in (photos, None):
        with pytest.raises(CourseError, match="other data"):
            train(tiny_pixels(), run.path, data)
    with pytest.raises(CourseError, match="not a run"):
        train(tiny_pixels(), photos)
    assert contents(run.path) == before


def test_a_run_in_use_is_refused(tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(CourseError, match="another process"):
        train(tiny_pixels(), tmp_path / "run")


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(
    tmp_path, monkeypatch, saving_every_step
):
    step = Trainer.step

    def spoilt(batch):
        return {"features": batch["features"] * torch.nan}

    monkeypatch.setattr(
        Trainer, "step", lambda self, x: step(self, spoilt(x) if self.steps_done == 3 else x)
    )
    with pytest.raises(CourseError, match=r"finite by step 4\. The checkpoint of step 3 is kept"):
        train(tiny_pixels(), tmp_path / "run")
    assert all(p.isfinite().all() for p in load_model(tmp_path / "run").parameters())


def test_damaged_and_newer_runs_are_refused_by_name(tmp_path):
    run = train(tiny_pixels(), tmp_path / "run")
    weights, manifest = run.path / WEIGHTS, run.path / MANIFEST
    weights.write_bytes(weights.read_bytes()[:-9])
    (run.path / RESUME).unlink()
    with pytest.raises(CourseError, match=f"{WEIGHTS} is damaged"):
        load_model(run.path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    with pytest.raises(CourseError, match="format 3"):
        load_model(run.path)
    manifest.write_text("{")
    with pytest.raises(CourseError, match=f"{MANIFEST} is damaged"):
        load_model(run.path)


@pytest.mark.parametrize("changes", [{}, {"data__crop": "random"}])
def test_unreadable_images_are_all_named_before_any_step(tmp_path, photos, monkeypatch, changes):
    monkeypatch.setattr(Trainer, "step", lambda *_: pytest.fail("training began"))
    (photos / "text.jpg").write_text("not a picture")
    (photos / "4.png").write_bytes((photos / "4.png").read_bytes()[:900])
    with pytest.raises(CourseError, match=r"(?s)4\.png.*truncated.*text\.jpg: not an image"):
        train(tiny_pixels(**changes), tmp_path / "run", photos)
    assert not RunFolder(tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__encoder__name": "vit_huge_mistake"}, "vit_huge_mistake"),
        ({"model__encoder__name": "resnet18", "model__encoder__keys": True}, "resnet18"),
        ({"model__image_size": 50}, "50 px is not a whole number of 16 px patches"),
        ({"model__encoder__components": 65}, "65 components"),
    ],
)
def test_an_unusable_backbone_is_named(tmp_path, changes, message):
    with pytest.raises(CourseError, match=message):
        train(tiny_vit(**changes), tmp_path / "run")


@pytest.mark.parametrize(
    ("capabilities", "bf16"),
    [({"avx512_bf16": True}, True), ({"amx_bf16": True}, True), ({"avx2": True}, False)],
)
def test_precision_follows_the_hardware(monkeypatch, capabilities, bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Hardware.choose("cpu").bf16 == bf16
    assert not Hardware.choose("cpu", "fp32").bf16


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_weights(tmp_path):
    script = (
        "from course_lib import cli; from course_lib.training import loop; "
        "loop.SAVE_SECONDS = 0; cli.main()"
    )
    run, steps = RunFolder(tmp_path / "run"), 150
    command = [sys.executable, "-c", script, "train", "shapes-quick", "--out", run.path]
    command += ["--device", "cpu", "--set", *arguments(TINY_PIXELS | {"steps": steps})]
    for after in (10, 50, 90):
        with subprocess.Popen(command) as process:
            while run.step() < after and process.poll() is None:
                time.sleep(0.013)
            process.kill()
        assert process.returncode == -signal.SIGKILL and run.step() < steps
    subprocess.run(command, check=True)
    assert_same_run(run, train(tiny_pixels(steps=steps), tmp_path / "unbroken", device="cpu"))


@pytest.mark.slow
def test_a_checkpoint_reads_whole_while_it_is_being_replaced(tmp_path):
    run = RunFolder(tmp_path)
    for name, count in (("short", 1), ("long", 5000), (WEIGHTS, 1)):
        run.save(name, count, {"ones": torch.ones(count)})
    # A thread would never get a turn while safetensors opens the file.
    script = (
        "import itertools, os\n"
        "for name in itertools.cycle(('long', 'short')):\n"
        f"    os.link(name, 'next'); os.replace('next', {WEIGHTS!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as writer:
        try:
            seen = Counter()
            while min(seen[1], seen[5000]) < 300 and writer.poll() is None:
                seen[int(run.load(WEIGHTS)["ones"].sum())] += 1
        finally:
            writer.kill()
    assert set(seen) == {1, 5000}


def test_the_update_rate_slows_only_the_slots_update():
    recipe = tiny_pixels(optimiser__update_rate=0.01, optimiser__warmup_steps=0)
    hardware = Hardware.choose("cpu", "fp32")
    model = build_model(recipe, hardware)
    module = model.grouping.slot_attention
    weights = [module.gru.weight_ih, module.to_value.weight, module.to_key.weight]
    before = [weight.detach().clone() for weight in weights]
    Trainer(model, recipe, hardware).step({"features": torch.randn(2, 1024, 3)})
    # Adam's first step moves a weight by the learning rate.
    moved = [(weight - old).abs().max().item() for weight, old in zip(weights, before, strict=True)]
    rate = recipe.optimiser.learning_rate
    assert moved == pytest.approx([0.01 * rate, 0.01 * rate, rate], rel=0.02)


def test_a_changed_byte_in_a_checkpoint_is_refused_by_name(tmp_path, saving_every_step):
    with pytest.raises(KeyboardInterrupt):
        train(tiny_pixels(), tmp_path / "run", monitor=Recorder(stop_at=4))
    file = tmp_path / "run" / RESUME
    content = bytearray(file.read_bytes())
    content[-1000] ^= 1
    file.write_bytes(content)
    before = contents(file.parent)
    with pytest.raises(CourseError, match=f"{RESUME} is damaged: its checksum"):
        train(tiny_pixels(), file.parent)
    assert contents(file.parent) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
@pytest.mark.parametrize(("room", "file"), [(20_000, RESUME), (10, LOG)])
def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, saving_every_step, room, file):
    import resource

    class Filling(Recorder):
        def update(self, history, preview):
            if history[-1]["step"] == 4:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
                if file == LOG:
                    monkeypatch.setattr(loop, "save", lambda *_: None)

    limits, run = resource.getrlimit(resource.RLIMIT_FSIZE), RunFolder(tmp_path / "run")
    with pytest.MonkeyPatch.context() as monkeypatch:
        try:
            with pytest.raises(CourseError, match=f"cannot write .*{file}: File too large"):
                train(tiny_pixels(), run.path, None, "cpu", Filling())
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run.step(RESUME) == 3 and not list(run.path.glob("*.partial"))
    resumed = train(tiny_pixels(), run.path, device="cpu")
    assert_same_run(resumed, train(tiny_pixels(), tmp_path / "unbroken", device="cpu"))


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path, saving_every_step):
    with pytest.raises(KeyboardInterrupt):
        train(tiny_vit(), tmp_path / "run", monitor=Recorder(stop_at=4))
    run = train(tiny_vit(), tmp_path / "run")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for tag in ("loss", "perplexity", "learning_rate"):
        logged = {record["step"]: record[tag] for record in run.history()}
        assert [event.step for event in events.Scalars(tag)] == list(logged)
        assert [e.value for e in events.Scalars(tag)] == pytest.approx(list(logged.values()))
