import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import ndimage

from course_lib.data.scenes import MovingScenes
from course_lib.data.synthetic.traffic import HEADINGS

kinds = st.sampled_from(["moving", "look-alike", "traffic"])


@given(kinds, st.integers(0, 99), st.integers(0, 60), st.booleans())
def test_flow_carries_each_pixel_to_its_own_colour(kind, video, frame, camera):
    scene = MovingScenes(kind, "train", 100, camera_motion=camera).scene(video)
    (image, ids), (later, later_ids) = scene.draw(frame), scene.draw(frame + 1)
    places = np.indices(ids.shape).transpose(1, 2, 0) + scene.flow(frame).astype(int)
    inside = ((places >= 0) & (places < 224)).all(axis=-1)
    y, x = places[inside].T
    same = later_ids[y, x] == ids[inside]
    assert (later_ids[y, x] >= ids[inside]).all()  # only something in front can hide a pixel
    assert same.mean() > 0.7 and np.array_equal(later[y, x][same], image[inside][same])
    assert camera or not scene.flow(frame)[ids == 0].any()


def touching(ids):
    grown = ndimage.grey_dilation(ids, size=3)
    return ((ids > 0) & (grown > ids)).any()


@pytest.mark.parametrize(("kind", "touch"), [("moving", 0.5), ("look-alike", 0.75)])
def test_most_things_move_up_to_a_patch_and_they_meet(kind, touch):
    dataset = MovingScenes(kind, "validation", 60)
    scenes = [dataset.scene(video) for video in range(60)]
    speeds = np.hypot(*np.concatenate([(s.places(5) - s.places(4))[1:] for s in scenes]).T)
    assert 0.05 < np.mean(speeds == 0) < 0.3 and 15 < speeds.max() < 17
    assert {len(scene.sprites) for scene in scenes} == {2, 3, 4, 5}
    assert np.mean([touching(ids) for v in range(60) for ids in dataset.instances(v)]) > touch


@given(st.integers(0, 99))
def test_look_alikes_share_one_colour(video):
    sprites = MovingScenes("look-alike", "train", 100).scene(video).sprites
    means = np.array([sprite.colours[sprite.covered].mean(axis=0) for sprite in sprites])
    assert np.ptp(means / means.sum(axis=1, keepdims=True), axis=0).max() < 0.01


@given(st.integers(0, 99), st.integers(0, 60), st.booleans())
def test_traffic_keeps_its_headings_and_changes_sides_only_out_of_sight(video, frame, camera):
    scene = MovingScenes("traffic", "train", 100, camera_motion=camera).scene(video)
    moves = scene.places(frame + 1) - scene.places(frame)
    seen = np.unique([scene.draw(frame)[1], scene.draw(frame + 1)[1]])
    headings = [tuple(moves[instance] - moves[0]) for instance in seen if instance]
    assert set(headings) <= set(HEADINGS.values()) and len(set(headings)) == len(headings)


def test_the_camera_moves_the_ground():
    flow = next(MovingScenes("moving", "train", 1, camera_motion=True).flows(0, 4))
    assert flow.any(axis=-1).mean() > 0.8


def test_a_video_depends_only_on_its_kind_split_and_index():
    first = next(MovingScenes("moving", "train", 5).frames(3, 2))
    assert np.array_equal(first, list(MovingScenes("moving", "train", 9, 20).frames(3))[2])
    sources = [
        MovingScenes("moving", "train", 5),
        MovingScenes("moving", "validation", 5),
        MovingScenes("look-alike", "train", 5),
        MovingScenes("moving", "train", 5, camera_motion=True),
    ]
    assert len({next(dataset.frames(3)).tobytes() for dataset in sources}) == 4
    assert len({dataset.fingerprint for dataset in sources}) == 4
