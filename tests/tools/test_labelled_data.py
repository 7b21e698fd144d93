import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringsight_training.dataset.class_lists import IGNORED
from ringsight_training.dataset.folders import find_masked_images
from ringsight_training.dataset.masks import read_mask_folders
from ringsight_training.dataset.reader import ReadOptions
from ringsight_training.errors import DataError
from ringsight_training.inputs import InputOptions
from ringsight_training.segmenter.data import CropDataset, SegmenterDataset
from ringsight_training.segmenter.training import SegmenterRecipe
from tests.support.color_model import RED
from tests.support.scenes import KALIBR, bearing, fisheye
from tests.tools.labelled import COLORS, save, scene, write_set


def read(folder, panoramas=False, camera=None, **reading):
    inputs = InputOptions(camera_overrides=camera or {})
    return SegmenterDataset(folder, ReadOptions(**reading), inputs, panoramas)


def weights_of(dataset):
    return SegmenterRecipe().weights_for(dataset.class_pixels)


def first_labels(found):
    return found.samples.read(found.train[0]).labels


def write_masks(folder, saved_as, image="images/{}.jpg", mask="masks/{}.png"):
    for seed in range(3):
        picture, labels = scene(seed)
        save(folder / image.format(seed), picture)
        saved = saved_as(labels)
        save(folder / mask.format(seed), *(saved if isinstance(saved, tuple) else [saved]))
    return folder


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/{}.JPG", "masks/{}.PNG", ""),
        ("test/{}.jpg", "testannot/{}.png", "test"),
        ("images/val/{}.jpg", "annotations/val/{}.png", "val"),
        ("valid/Images/{}.png", "valid/Labels/{}.tif", "val"),
        ("train_images/{}.png", "train_masks/{}_mask.png", "train"),
        ("train/{}.jpg", "train/{}_mask.png", "train"),
        ("Tile 1/images/{}.jpg", "Tile 1/masks/{}.png", ""),
        ("leftImg8bit/val/ulm/{}_leftImg8bit.png", "gtFine/val/ulm/{}_gtFine_labelIds.png", "val"),
        ("uavid_train/seq1/Images/{}.png", "uavid_train/seq1/Labels/{}.png", "train"),
    ],
)
def test_layouts(tmp_path, image, mask, split):
    write_masks(tmp_path, lambda labels: labels, image, mask)
    save(tmp_path / "run.curves.png", scene(0)[0])
    (tmp_path / image.format("._0")).write_bytes(b"what macOS leaves")
    assert [(item.image, item.mask_file, item.split) for item in find_masked_images(tmp_path)] == [
        (tmp_path / image.format(n), tmp_path / mask.format(n), split) for n in range(3)
    ]


def own_palette(labels):
    """As an optimiser saves a colour mask: each file's colours in an order of its own."""
    order = np.random.default_rng(int(labels.argmax())).permutation(3)
    return np.argsort(order).astype(np.uint8)[labels], COLORS[order]


INDEX_MASKS = {
    "grey": lambda labels: labels,
    "16-bit": lambda labels: labels.astype(np.uint16),
    "RGB": lambda labels: np.dstack([labels] * 3),
    "RGBA": lambda labels: np.dstack([labels] * 3 + [np.full_like(labels, 255)]),
    "palette": lambda labels: (labels, COLORS),
    "grey palette": lambda labels: (2 - labels, [[2] * 3, [1] * 3, [0] * 3]),
}


@pytest.mark.parametrize("kind", INDEX_MASKS)
def test_index_masks_give_numbered_classes_however_they_are_saved(tmp_path, kind):
    write_masks(tmp_path, INDEX_MASKS[kind])
    save(tmp_path / "masks/2.png", scene(2)[1])
    found = read(tmp_path)
    assert found.classes.names == ("0", "1", "2")
    assert_array_equal(first_labels(found), scene(0)[1])


@pytest.mark.parametrize("saved_as", [lambda labels: COLORS[labels], own_palette])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffgrey, #787878\r\n\r\nred,#dc1e1e\r\nblue, 30, 30, 220\r\n"),
        ("class_dict.csv", "name;r;g;b\ngrey;120;120;120\nred;220;30;30\nblue;30;30;220"),
        ("classes.json", '{"grey": "#787878", "red": [220, 30, 30], "blue": "#1E1EDC"}'),
    ],
)
def test_colour_masks_with_a_class_list(tmp_path, saved_as, name, text):
    (write_masks(tmp_path, saved_as) / name).write_bytes(text.encode())
    found = read(tmp_path)
    assert found.classes.names == ("grey", "red", "blue")
    assert_array_equal(first_labels(found), scene(0)[1])


def test_colours_without_a_list_name_themselves(tmp_path):
    found = read(write_masks(tmp_path, own_palette))
    assert found.classes.names == ("#1E1EDC", "#787878", "#DC1E1E")
    assert_array_equal(first_labels(found), np.array([1, 2, 0])[scene(0)[1]])
    (tmp_path / "classes.txt").write_text("grey\nred\nblue")
    with pytest.raises(DataError, match="palettes differ"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("classes", "ignore", "names", "ids"),
    [
        (["a", "b", "c"], [], "abc", [0, 1, 2]),
        ({"2": "a", "0": "b", "1": "a"}, [], "ab", [1, 0, 0]),
        (["a", "b"], ["2"], "ab", [0, 1, IGNORED]),
        (["a", "b", "c"], ["a"], "bc", [IGNORED, 0, 1]),
        ({"classes": [{"name": n} for n in ("a", "Void", "c")]}, [], "ac", [0, IGNORED, 1]),
    ],
)
def test_merging_and_ignoring(tmp_path, classes, ignore, names, ids):
    (write_set(tmp_path, 3) / "classes.json").write_text(json.dumps(classes))
    found = read(tmp_path, ignore=ignore)
    assert found.classes.names == tuple(names)
    assert_array_equal(first_labels(found), np.array(ids)[scene(0)[1]])


def test_255_is_ignored_unless_the_masks_are_black_and_white(tmp_path):
    labels = scene(0)[1]
    found = read(write_masks(tmp_path / "a", lambda ids: np.uint8([0, 1, 255])[ids]))
    assert_array_equal(first_labels(found) == IGNORED, labels == 2)
    found = read(write_masks(tmp_path / "b", lambda ids: ids == 2))
    assert_array_equal(first_labels(found), labels == 2)
    (tmp_path / "b/classes.txt").write_text("ground\nwire\n")
    assert_array_equal(first_labels(read(tmp_path / "b")), labels == 2)


def test_cityscapes_and_uavid_bring_their_classes(tmp_path):
    for split, ids in [("train", [7, 26, 4]), ("test", [0, 1, 3])]:
        paths = [f"{kind}/{split}/ulm/{{}}_{kind}" for kind in ("leftImg8bit", "gtFine")]
        for ending, saved_as in [("labelIds", np.uint8(ids).take), ("color", COLORS.__getitem__)]:
            write_masks(tmp_path / "c", saved_as, f"{paths[0]}.png", f"{paths[1]}_{ending}.png")
    found = read(tmp_path / "c")
    assert len(found.classes.names) == 19
    assert_array_equal(first_labels(found), np.array([0, 13, IGNORED])[scene(0)[1]])
    assert {item.split for item in read_mask_folders(tmp_path / "c")} == {"train"}

    colors = np.uint8([(0, 0, 0), (128, 64, 128), (64, 64, 0)])
    paths = [f"uavid_train/seq1/{kind}/00{{}}00.png" for kind in ("Images", "Labels")]
    write_masks(tmp_path / "u", colors.__getitem__, *paths)
    save(tmp_path / "u/uavid_test/seq21/Images/000000.png", scene(0)[0])
    found = read(tmp_path / "u")
    assert {found.classes.names[n] for n in first_labels(found).flat} == {
        "clutter",
        "road",
        "human",
    }


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: (d / "classes.txt").write_text("a\nb"), r"000.png has the index 2, which no"),
        (lambda d: (d / "classes.txt").write_text("a,0\nb,1,2"), "line 2 of class list"),
        (lambda d: (d / "classes.txt").write_text("a,0\nb,0"), "b and a both have 0"),
        (lambda d: (d / "classes.json").write_text("{"), "is no JSON"),
        (lambda d: (d / "masks/001.png").unlink(), "001.png has no mask"),
        (lambda d: (d / "images/001.png").unlink(), "001.png has no image"),
        (lambda d: (d / "masks/001.png").write_bytes(b"\x89PNG"), "001.png is unreadable"),
        (lambda d: save(d / "masks/001.png", scene(0, (48, 32))[1]), "48x32 but its image is 96x"),
        (lambda d: save(d / "masks/001.png", scene(0)[0]), "colours; save it without smoothing"),
        (lambda d: save(d / "masks/001.png", scene(0)[0][..., 0]), r"001.png\); save them without"),
        (lambda d: save(d / "masks/001.jpg", scene(0)[1]), "go by one name"),
        (lambda d: (d / "masks").rename(d / "other"), "no images with masks"),
    ],
)
def test_faults_name_their_file(tmp_path, damage, cause):
    damage(write_set(tmp_path / "set", 3))
    with pytest.raises(DataError, match=cause):
        read(tmp_path / "set")


def test_test_images_and_held_out_folders_are_never_seen(tmp_path):
    for name in ("a", "b", "test"):
        write_set(tmp_path / name, 4)
    found = read(tmp_path, hold_out=["b"])
    assert [item.image.parts[-3] for item in found.train + found.val] == ["a"] * 4
    assert not set(found.train) & set(found.val)


def test_public_sets(data):
    found = read(data / "camvid")
    assert (len(found.train), len(found.val), found.classes.ids[11]) == (367, 26, IGNORED)
    assert weights_of(found).argmax() == found.classes.names.index("bicyclist")
    assert len(find_masked_images(data / "camvid/test")) == 59
    with pytest.raises(DataError, match=r"image_part_001.png has the colour #E2A929"):
        read(data / "dubai")


def test_labels_follow_the_pixels_into_crops(tmp_path):
    found = read(write_set(tmp_path, 4), panoramas=True)
    crops = CropDataset(found.samples, found.train, (64, 64), weights_of(found), seed=0)
    agreements, shifts = [], []
    for number in range(200):
        picture, labels = crops[0, number]
        blue, green, red = picture.astype(int).transpose(2, 0, 1)
        for class_id, excess in [(1, red - green), (2, blue - green)]:
            shown, labelled = excess > excess.max() / 2, labels == class_id
            if labelled.sum() > 200:
                agreements.append((shown & labelled).sum() / (shown | labelled).sum())
                shifts.append(np.argwhere(shown).mean(0) - np.argwhere(labelled).mean(0))
    assert np.median(agreements) > 0.95
    assert np.abs(np.mean(shifts, axis=0)).max() < 0.06


def test_only_panoramas_are_rolled(tmp_path):
    labels = np.zeros((64, 256), np.uint8)
    labels[:, :12], labels[:, -12:] = 1, 2
    write_masks(tmp_path, lambda _: labels)
    for path in (tmp_path / "images").iterdir():
        save(path, COLORS[labels])
    for panoramas in (True, False):
        found = read(tmp_path, panoramas=panoramas)
        crops = CropDataset(found.samples, found.train, (64, 64), weights_of(found), seed=0)
        assert any({1, 2} <= set(crops[0, n][1].flat) for n in range(30)) == panoramas


def test_frames_and_masks_are_unfolded_through_the_lens(tmp_path):
    picture = fisheye([(bearing(90, -15), 10, RED)], lit_deg=(45, 105))
    for name in "ab":
        save(tmp_path / f"images/{name}.png", picture[..., ::-1])
        save(tmp_path / f"masks/{name}.png", (picture == RED).all(axis=2).astype(np.uint8))
    (tmp_path / "lens.yaml").write_text(KALIBR)
    found = read(tmp_path, camera={"lens": tmp_path / "lens.yaml", "mount": "down"})
    sample = found.samples.read(found.train[0])
    height, width = sample.labels.shape
    assert (found.samples.wraps, found.samples.domain, width) == (True, "views", 1024)
    centre = np.argwhere(sample.labels == 1).mean(axis=0) / (height, width)
    assert centre == pytest.approx([0.5, 0.75], abs=0.02)
    is_red = sample.image[..., 2].astype(int) - sample.image[..., 1] > 127
    assert np.mean(is_red != (sample.labels == 1)) < 5e-4
