"""Data sets as labelling tools and publishers lay them out."""

import json
import shutil

import cv2
import pytest

from ringsight_training.dataset.annotations import Annotation
from ringsight_training.dataset.polygons import encode_rle
from ringsight_training.dataset.reader import ReadOptions, read_dataset
from ringsight_training.dataset.splits import SplitOptions, assign_splits
from ringsight_training.errors import DataError
from tests.support.scenes import write_video
from tests.tools.shapes import SIZE, photo, write_source


def read(scratch, *sources, **splitting):
    data = read_dataset(sources, ReadOptions(), frame_folder=scratch)
    return assign_splits(data.items, SplitOptions(**splitting))


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("attributes", "crowd"),
    [(None, True), ({"occluded": False}, False), ({"occluded": False, "is_crowd": True}, True)],
)
def test_a_mask_painted_in_cvat_is_an_object(attributes, crowd, tmp_path):
    source = write_source(tmp_path / "in", "coco")
    mask = encode_rle(Annotation("red", (60, 50, 130, 100)).shape, SIZE)
    painted = {"segmentation": mask, "iscrowd": 1, "attributes": attributes}
    edit_json(source / "all.json", lambda content: content["annotations"][0].update(painted))
    assert [thing.crowd for thing in read(tmp_path, source)[0].annotations(SIZE)] == [crowd, False]


def test_labels_in_the_wrong_folder_are_named(tmp_path):
    for images, labels in ("train", "train"), ("val", "valid"):
        for kind, split in ("images", images), ("labels", labels):
            (tmp_path / kind / split).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / f"images/{images}/{images}.png"), photo())
        (tmp_path / f"labels/{labels}/{images}.txt").write_text("0 0.5 0.5 0.1 0.1")
    with pytest.raises(DataError, match=r"labels/valid/val\.txt; move it to .*labels/val/val\.txt"):
        read(tmp_path, tmp_path)


def test_one_file_of_unknown_labels_is_not_taken_for_footage(tmp_path):
    source = write_source(tmp_path / "in", "coco")
    (source / "all.json").unlink()
    (source / "annotations.xml").write_text('<annotations><image id="0" name="b-1.png"/>')
    with pytest.raises(DataError, match=r"annotations\.xml looks like labels"):
        read(tmp_path, source)


@pytest.mark.parametrize("together", [True, False])
def test_each_split_may_have_its_own_folder(together, tmp_path):
    for split, letter in ("set_train", "z"), ("set_val", "y"):
        folder = write_source(tmp_path / "in" / split, "coco" if together else "yolo")
        for path in list(folder.glob("*/[abc]-*")):
            path.rename(path.with_name(letter + path.name))
        if together:
            (folder / "annotations").mkdir()
            text = (
                (folder / "all.json")
                .read_text()
                .replace('"file_name": "', f'"file_name": "{letter}')
            )
            (folder / "annotations/instances.json").write_text(text)
            (folder / "all.json").unlink()
    items = read(tmp_path, *[tmp_path / "in"] if together else (tmp_path / "in").iterdir())
    assert {(item.image.name[0], item.split) for item in items} == {("z", "train"), ("y", "val")}
    assert all(len(item.annotations(SIZE)) == 2 for item in items)


def test_a_video_id_in_two_files_is_one_video_if_the_names_agree(tmp_path):
    source = write_source(tmp_path / "in", "coco")

    def keep_frames(number):
        def change(content):
            images = [one for one in content["images"] if number in one["file_name"]]
            content["images"] = [one | {"video_id": ord(one["file_name"][0])} for one in images]
            content["annotations"] = []

        return change

    for split, number in ("train", "1"), ("val", "2"):
        edit_json(shutil.copy(source / "all.json", source / f"{split}.json"), keep_frames(number))
    (source / "all.json").unlink()
    assert len({(item.image.name[0], item.split) for item in read(tmp_path, source)}) == 3


def test_a_video_goes_with_its_frames_and_keeps_its_folders_split(tmp_path):
    for split, name in ("val", "a"), ("train", "z"):
        (tmp_path / "in" / split).mkdir(parents=True)
        write_video(tmp_path / f"in/{split}/{name}.MP4", [photo()] * 3)
    sides = {item.video: item.split for item in read(tmp_path, tmp_path / "in")}
    assert sides == {"a": "val", "z": "train"}
    frames = write_source(tmp_path / "frames", "yolo")
    items = read(tmp_path, frames, tmp_path / "in/val/a.MP4", val=["a.MP4"])
    assert [item.split for item in items] == ["val"] * 3 + ["train"] * 3
