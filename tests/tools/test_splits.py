"""No video lies on both sides."""

import cv2
import numpy as np
import pytest

from ringsight_training.dataset.annotations import Item
from ringsight_training.dataset.reader import ReadOptions, read_dataset
from ringsight_training.dataset.splits import SplitOptions, assign_splits, identify_videos


@pytest.mark.parametrize(
    ("names", "videos"),
    [
        ("DJI_0005-0019,DJI_0005-0078,DJI-00760-00001", 2),
        ("0000001_02999_d_0000005,0000001_07999_d_0000012,0000002_00005_d_0000014", 2),
        ("seq1/Images/000000,seq1/Images/000100,seq2/Images/000000", 2),
        ("cat_jpg.rf.0a1,cat_jpg.rf.9f3,dog_jpg.rf.77b", 2),
        ("0001TP_006690,0001TP_006720,0006R0_f00930,0006R0_f00960", 2),
        ("flight (1),flight (2),a.mp4_t-1.5,a.mp4_t-2.5", 2),
        ("test_flight1/0001,test_flight1/0002,test_flight2/0001", 2),
        ("IMG_0001,IMG_0002,000000006818", 3),
        ("frame1,frame2,frame_0003", 1),
        ("DJI_0103_JPG.rf.0a1,DJI_0103_JPG.rf.9f3,DJI_0104_JPG.rf.77b", 2),
        ("e2be7e8b-up-0006,03ab77c1-up-0007,a9c41f00-down-0001", 2),
        ("20240101-0001,20240102-0001", 2),
    ],
)
def test_a_video_lies_on_one_side(names, videos, tmp_path):
    items = identify_videos([[Item(image=tmp_path / f"{n}.jpg") for n in names.split(",")]], False)
    assert len({item.name for item in items}) == len(items)
    sides = {
        (item.video or item.origin, item.split) for item in assign_splits(items, SplitOptions(0.4))
    }
    assert len(sides) == videos
    assert len({side for _, side in sides}) == min(videos, 2)


def test_a_sources_own_split_is_mended(tmp_path):
    places = {"a-1": "train", "a-2": "train", "a-3": "val", "b-1": "val"}
    items = [
        Item(image=tmp_path / side / f"{name}.jpg", split=side) for name, side in places.items()
    ]
    sides = {
        item.name: item.split
        for item in assign_splits(identify_videos([items], False), SplitOptions())
    }
    assert sides == places | {"a-3": "train"}


@pytest.mark.parametrize("name", ["{:04d}", "frame_{:04d}"])
def test_two_sources_of_numbered_frames_are_two_videos(name, tmp_path):
    sources = [
        [Item(image=tmp_path / one / f"{name.format(n)}.jpg") for n in range(5)] for one in "ab"
    ]
    sides = {
        (item.video, item.split)
        for item in assign_splits(identify_videos(sources, False), SplitOptions())
    }
    assert sides == {("a", "train"), ("b", "val")}


@pytest.mark.parametrize("place", ["{}/park/{}/image/0.png", "images/{}/{}.jpg"])
def test_numbers_that_begin_anew_in_each_split_keep_it(place, tmp_path):
    items = [
        Item(image=tmp_path / place.format(side, number), split=side)
        for side in ("train", "val", "test")
        for number in range(3)
    ]
    sides = {
        item.image: item.split
        for item in assign_splits(identify_videos([items], False), SplitOptions())
    }
    assert sides == {item.image: item.split for item in items}


@pytest.mark.parametrize("stills", [False, True])
def test_videos_in_one_folder_of_numbers_are_told_by_their_looks(stills, tmp_path):
    random = np.random.default_rng(0)
    scenes = [cv2.resize(random.integers(0, 256, (5, 8, 3), np.uint8), (400, 120)) for _ in "abcd"]
    lengths = 6, 1, 1, 7
    pans = [
        scene[:, 3 * n :][:, :300]
        for scene, count in zip(scenes, lengths, strict=True)
        for n in range(count)
    ]
    for number, picture in enumerate(pans):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), picture)
    items = read_dataset([tmp_path], ReadOptions(stills=stills), frame_folder=tmp_path).items
    sides = {
        int(item.name): (item.video, item.split) for item in assign_splits(items, SplitOptions(0.3))
    }
    if stills:
        assert [sides[n] for n in range(15)] == [("", "train")] * 11 + [("", "val")] * 4
    else:
        assert [sides[n] for n in range(15)] == [("0", "train")] * 6 + [("", "train")] * 2 + [
            ("8", "val")
        ] * 7
