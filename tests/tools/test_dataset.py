"""Data sets of coloured shapes: wherever the pixels go, the labels must be on that colour."""

import json
import shutil

import cv2
import numpy as np
import pytest
from faster_coco_eval import COCO
from faster_coco_eval.core import mask as rle
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.polygons import round_trip_ious
from ringsight import load_lens
from ringsight.geometry.outlines import rasterize
from ringsight_training.dataset.coco import read_coco, run_lengths
from ringsight_training.dataset.polygons import parts_of, polygon_of
from ringsight_training.dataset.splits import Splitting, divided, with_videos
from ringsight_training.dataset.things import Item, Patch
from ringsight_training.detector.data import read_yolo_set
from tests.support.color_model import BLUE, RED
from tests.support.color_segmenter import write_color_segmenter
from tests.support.scenes import write_video

SIZE = 400, 300
BOXES = {"red": (60, 50, 70, 50), "blue": (250, 170, 60, 80)}
COLORS = {"red": RED, "blue": BLUE}
NAMES = "a-1", "a-2", "b-1", "b-2", "c-1"


def photo(seed=0):
    picture = np.random.default_rng(seed).integers(90, 130, (*SIZE[::-1], 1), np.uint8).repeat(3, 2)
    for name, (x, y, width, height) in BOXES.items():
        picture[y : y + height, x : x + width] = COLORS[name]
    return picture


def corners(x, y, width, height):
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])


def write_source(folder, form):
    (folder / "images").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        cv2.imwrite(str(folder / f"images/{name}.png"), photo(seed))
    if form == "coco":
        annotations = [
            {
                "image_id": image,
                "category_id": 7 + n,
                "bbox": box,
                "segmentation": [corners(*box).ravel().tolist()],
            }
            for image in range(len(NAMES))
            for n, box in enumerate(BOXES.values())
        ]
        content = {
            "images": [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate(NAMES)],
            "categories": [{"id": 7 + n, "name": name} for n, name in enumerate(BOXES)],
            "annotations": annotations,
        }
        (folder / "all.json").write_text(json.dumps(content, indent=1))
        return folder
    (labels := folder / {"visdrone": "annotations", "masks": "masks"}.get(form, "labels")).mkdir()
    (folder / "classes.txt").write_text("background\n" * (form == "masks") + "red\nblue\n")
    mask, lines = np.zeros(SIZE[::-1], np.uint8), []
    for n, (x, y, width, height) in enumerate(BOXES.values()):
        mask[y : y + height, x : x + width] = n + 1
        points = (
            [[x + width / 2, y + height / 2], [width, height]]
            if form == "boxes"
            else corners(x, y, width, height)
        )
        shares = " ".join(map(str, np.divide(points, SIZE).ravel()))
        lines.append(
            f"{x},{y},{width},{height},1,{[5, 1][n]},0,0" if form == "visdrone" else f"{n} {shares}"
        )
    for name in NAMES:
        if form == "masks":
            cv2.imwrite(str(labels / f"{name}.png"), mask)
        else:
            (labels / f"{name}.txt").write_text("\n".join(lines))
    return folder


def labelled(folder):
    """Each image, with its objects' names, entries and masks, as COCO's own library reads them."""
    for file in sorted(folder.glob("annotations/*.json")):
        coco, split = COCO(str(file)), file.stem.split("_")[1]
        for image in coco.dataset["images"]:
            objects = [
                (
                    coco.cats[one["category_id"]]["name"],
                    one,
                    "segmentation" in one and coco.annToMask(one) > 0,
                )
                for one in coco.imgToAnns[image["id"]]
            ]
            path = folder / "images" / split / image["file_name"]
            yield path, cv2.imread(str(path)), objects


def painted(picture, name):
    blue, _, red = np.moveaxis(picture.astype(int), 2, 0)
    return (red - blue) * (1 if name in ("red", "car") else -1) > 127


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("seed", range(6))
def test_polygons_give_any_mask_back(seed):
    noise = cv2.resize(np.random.default_rng(seed).random((8 * seed + 4, 9 * seed + 5)), (50, 44))
    mask = noise > 0.5
    parts = parts_of(Patch.around(mask))
    assert len(parts) == cv2.connectedComponents(mask.view(np.uint8))[0] - 1
    assert_array_equal(rasterize([polygon_of(parts) - 0.5], (50, 44)), mask)


@pytest.mark.parametrize("width", [1, 2])
def test_a_diagonal_wire_survives_the_trainers_own_filling(width):
    wire = sum(np.eye(200, dtype=np.uint8, k=k) for k in range(width)) > 0
    (polygon,) = parts_of(Patch.around(wire))
    filled = cv2.fillPoly(np.zeros((200, 200), np.uint8), [polygon.astype(np.int32)], 1) > 0
    assert filled[wire].all()
    assert iou(filled, wire) > 0.9
    assert_array_equal(rasterize([polygon - 0.5], (200, 200)), wire)


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_are_the_librarys(seed):
    random = np.random.default_rng(seed)
    mask = np.zeros((4, 6), np.uint8, order="F")
    mask[seed % 2 :, seed % 3 :] = random.random((4 - seed % 2, 6 - seed % 3)) < 0.7
    assert (
        run_lengths(Patch.around(mask > 0), (6, 4))["counts"] == rle.encode(mask)["counts"].decode()
    )


def test_real_polygons_are_filled_as_the_library_fills_them(data):
    path = data / "coco_val50/instances_val2017.json"
    coco = COCO(str(path))
    for item, image in zip(read_coco(path).items, coco.dataset["images"], strict=True):
        things = item.things((image["width"], image["height"]))
        for thing, entry in zip(things, coco.imgToAnns[image["id"]], strict=True):
            mask = coco.annToMask(entry) > 0
            mask[thing.patch.slices] ^= thing.patch.mask
            assert mask.sum() <= 2 + 0.005 * thing.patch.mask.sum()  # ties round either way


def test_real_masks_come_back_from_polygons(data):
    assert all(np.mean(ious) >= 0.97 for ious in round_trip_ious(data).values())


def test_the_warp_is_the_papers(tmp_path, cli):
    source = write_source(tmp_path / "in", "yolo")
    cli(
        "dataset",
        "fisheye",
        source,
        "-o",
        tmp_path / "out",
        "--focal",
        150,
        "--size",
        600,
        "--variants",
        0,
    )
    _, picture, _ = next(labelled(tmp_path / "out"))
    pixels = np.argwhere(painted(picture, "red"))[:, ::-1] - 299.5
    radii = np.hypot(*pixels.T)[:, None]
    in_photo = pixels / radii * 150 * np.tan(radii / 300 * np.pi / 2) + np.divide(SIZE, 2)
    assert_allclose([in_photo.min(axis=0), in_photo.max(axis=0)], [[60, 50], [130, 100]], atol=1.5)
    assert_allclose(load_lens(tmp_path / "out/lens.yaml").project([[1, 0, 0]]), [[599.5, 299.5]])


@pytest.mark.parametrize("form", ["coco", "yolo", "masks", "boxes", "visdrone"])
def test_labels_follow_the_pixels(form, tmp_path, cli):
    source, out = write_source(tmp_path / "in", form), tmp_path / "out"
    cli(
        "dataset",
        "fisheye",
        source,
        "-o",
        out,
        "--size",
        512,
        *["--keep", "car,person"] * (form == "visdrone"),
    )
    sides = {}
    for path, picture, objects in labelled(out):
        sides.setdefault(path.name[0], []).append(path.parent.name)
        lines = (out / "labels" / path.parent.name / f"{path.stem}.txt").read_text().splitlines()
        assert len(objects) == len(lines) == 2
        for (name, entry, mask), line in zip(objects, lines, strict=True):
            truth = painted(picture, name)
            assert_allclose(entry["bbox"], cv2.boundingRect(truth.view(np.uint8)), atol=2.5)
            points = np.array(line.split()[1:], float).reshape(-1, 2) * 512
            if form in ("boxes", "visdrone"):
                assert_allclose(points[1], entry["bbox"][2:], atol=0.01)
            else:
                assert (
                    min(iou(mask, truth), iou(rasterize([points - 0.5], (512, 512)), truth)) > 0.9
                )
    assert sides == {"a": ["train"] * 12, "b": ["train"] * 12, "c": ["val"] * 2}
    if form not in ("boxes", "visdrone"):
        assert read_yolo_set(out).names == ["red", "blue"]


RING = """\
ringsight_lens: 2
model: kannala_brandt
focal_px: [150, 150]
size_px: [640, 640]
field_deg: [50, 120]
center_px: [319.5, 319.5]
"""


def test_a_users_lens_and_views_carry_the_labels_too(tmp_path, cli):
    (lens := tmp_path / "ring.yaml").write_text(RING)
    source, out = write_source(tmp_path / "in", "yolo"), tmp_path / "out"
    camera = "--lens", lens, "--mount", "down", "--input-size", "1024x192"
    cli("dataset", "fisheye", source, "-o", out, "--focal", 300, "--variants", 4, *camera)
    widths = []
    for _, picture, objects in labelled(out):
        assert picture.shape == (192, 1024, 3)
        widths += [entry["bbox"][2] for _, entry, _ in objects]
        for name in BOXES:
            masks = [mask for label, _, mask in objects if label == name]
            if (truth := painted(picture, name)).sum() > 300:
                assert iou(np.any(masks, axis=0), truth) > 0.8
    assert len(widths) > 30
    assert max(widths) < 100  # what lies on the seam is two objects, not one as wide as the strip


def test_a_lens_that_may_be_a_ring_must_tell_its_field(tmp_path, cli):
    (lens := tmp_path / "ring.yaml").write_text(RING.replace("field_deg: [50, 120]\n", ""))
    source, out = write_source(tmp_path / "in", "masks"), tmp_path / "out"
    (source / "classes.txt").write_text("blue, 2\nred, 1\ngrey, 0\n")  # not the model's order
    command = "dataset", "fisheye", source, "-o", out, "--lens", lens, "--mount", "down"
    assert "--field-deg" in cli(*command, fails=True)
    cli(*command, "--field-deg", 50, 120, "--views", "raw", "--focal", 300, "--variants", 0)
    assert load_lens(out / "lens.yaml").field_deg == (50, 120)
    model = write_color_segmenter(tmp_path / "colors.onnx")
    told = cli("evaluate", model, out, "--views", "auto", "--json")
    assert "lit from" not in told
    assert json.loads(told.splitlines()[0])["miou"] > 80


def test_a_wire_of_one_pixel_stays_whole_though_the_image_shrinks(tmp_path, cli):
    mask = cv2.line(np.full((720, 1280), 180, np.uint8), (200, 90), (1100, 600), 255)
    for flight in "01":
        for kind, image in (("image", mask // 2), ("segmentation", mask), ("depth", mask)):
            (folder := tmp_path / "ddos/park" / flight / kind).mkdir(parents=True)
            cv2.imwrite(str(folder / "0.png"), image)
    cli("dataset", "fisheye", tmp_path / "ddos", "-o", out := tmp_path / "out", "--size", 256)
    assert json.loads((out / "classes.json").read_text())[-1] == "wire"
    for path, _, objects in labelled(out):
        (wire,) = (mask for name, _, mask in objects if name == "wire")
        ids = cv2.imread(str(out / "masks" / path.parent.name / f"{path.stem}.png"), 0)
        for line in (wire, ids == 9):
            assert cv2.connectedComponents(line.view(np.uint8))[0] == 2
            assert 1 <= line.sum() / np.hypot(*np.ptp(np.argwhere(line), axis=0)) < 4  # its width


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
    ],
)
def test_a_video_lies_on_one_side(names, videos, tmp_path):
    items = with_videos([[Item(image=tmp_path / f"{n}.jpg") for n in names.split(",")]], False)
    assert len({item.name for item in items}) == len(items)
    sides = {(item.video or item.origin, item.split) for item in divided(items, Splitting(0.4))}
    assert len(sides) == videos
    assert len({side for _, side in sides}) == min(videos, 2)


def test_a_sources_own_split_is_mended(tmp_path):
    places = {"a-1": "train", "a-2": "train", "a-3": "val", "b-1": "val"}
    items = [
        Item(image=tmp_path / side / f"{name}.jpg", split=side) for name, side in places.items()
    ]
    sides = {item.name: item.split for item in divided(with_videos([items], False), Splitting())}
    assert sides == places | {"a-3": "train"}


@pytest.mark.parametrize("name", ["{:04d}", "frame_{:04d}"])
def test_two_sources_of_numbered_frames_are_two_videos(name, tmp_path):
    sources = [
        [Item(image=tmp_path / one / f"{name.format(n)}.jpg") for n in range(5)] for one in "ab"
    ]
    sides = {(item.video, item.split) for item in divided(with_videos(sources, False), Splitting())}
    assert sides == {("a", "train"), ("b", "val")}


@pytest.mark.parametrize("place", ["{}/park/{}/image/0.png", "images/{}/{}.jpg"])
def test_numbers_that_begin_anew_in_each_split_keep_it(place, tmp_path):
    items = [
        Item(image=tmp_path / place.format(side, number), split=side)
        for side in ("train", "val", "test")
        for number in range(3)
    ]
    sides = {item.image: item.split for item in divided(with_videos([items], False), Splitting())}
    assert sides == {item.image: item.split for item in items}


def test_class_lists_that_differ_are_refused_and_typing_errors_named(tmp_path, cli):
    for name in "ab":
        write_source(tmp_path / "in" / name, "yolo")
    command = "dataset", "fisheye", tmp_path / "in", "-o", tmp_path / "out"
    assert "no class 'blu'; use blue" in cli(*command, "--keep", "car,blu", fails=True)
    (tmp_path / "in/b/classes.txt").write_text("blue\nred\n")
    assert "differ" in cli(*command, fails=True)


def test_a_written_set_keeps_its_lens_videos_and_masks(tmp_path, cli):
    first, second = tmp_path / "first", tmp_path / "second"
    cli("dataset", "fisheye", write_source(tmp_path / "in", "masks"), "-o", first, "--size", 128)
    cli(
        "dataset",
        "fisheye",
        first / "data.yaml",
        "-o",
        second,
        "--views",
        "auto",
        "--size",
        128,
        "--val",
        "a",
    )
    assert {path.name[0] for path in second.glob("masks/val/*")} == {"a"}
    assert len(list(second.glob("masks/*/*"))) == len(list(first.glob("images/*/*")))


def test_videos_give_frames_that_are_not_yet_labelled(tmp_path, cli):
    videos = [write_video(tmp_path / f"{name}.mp4", [photo(n) for n in range(12)]) for name in "xy"]
    out = tmp_path / "out"
    cli(
        "dataset",
        "fisheye",
        *videos,
        "-o",
        out,
        "--every",
        100,
        "--size",
        128,
        "--variants",
        0,
        "--val",
        "x",
    )
    assert [path.name for path in sorted(out.glob("images/val/*"))] == [
        "x-000000_f150.jpg",
        "x-000000_f300.jpg",
    ]
    assert not (out / "labels").exists()
    (tmp_path / "both").mkdir()
    for video in videos:
        shutil.copy(video, tmp_path / "both")
    command = "dataset", "fisheye", tmp_path / "both", "-o", tmp_path / "again", "--size", 64
    cli(*command)
    assert "finished already" in cli(*command)


@pytest.mark.parametrize(
    ("form", "file", "old", "new", "words"),
    [
        ("yolo", "labels/b-1.txt", b"\n1 ", b"\n1 x ", ["line 2 of", "b-1.txt"]),
        ("yolo", "labels/b-1.txt", b"\n1 ", b"\n9 ", ["line 2 of", "class 9"]),
        ("boxes", "labels/a-2.txt", b"0 0.", b"0 31.", ["line 1 of", "outside"]),
        ("visdrone", "annotations/c-1.txt", b",1,1,0,0", b",1,1", ["line 2 of", "c-1.txt"]),
        (
            "coco",
            "all.json",
            b'"category_id": 8',
            b'"category_id": 3',
            ["annotation 2, at line 58", "id 3"],
        ),
        ("coco", "all.json", b'"bbox": [', b'"bbox": [[', ["all.json", "line"]),
        ("coco", "all.json", b"c-1.png", b"gone.png", ["gone.png"]),
        ("yolo", "images/a-2.png", b"IDAT", b"oops", ["a-2.png"]),
        ("masks", "masks/a-2.png", b"IDAT", b"oops", ["masks/a-2.png"]),
    ],
)
def test_a_bad_file_is_named_before_anything_is_written(form, file, old, new, words, tmp_path, cli):
    path = write_source(tmp_path / "in", form) / file
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    error = cli("dataset", "fisheye", tmp_path / "in", "-o", tmp_path / "out", fails=True)
    assert all(word in error for word in words), error
    assert not (tmp_path / "out").exists()


def test_labels_saved_on_windows_give_the_same_set(tmp_path, cli):
    shutil.copytree(write_source(tmp_path / "a", "yolo"), tmp_path / "b")
    for path in (tmp_path / "b").rglob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n\r\n")
    for name in "ab":
        cli("dataset", "fisheye", tmp_path / name, "-o", tmp_path / f"{name}.out", "--size", 128)
    one, other = (tmp_path / f"{name}.out/annotations/instances_train.json" for name in "ab")
    assert one.read_text() == other.read_text()


def test_other_work_is_never_overwritten(tmp_path, cli):
    source, out = write_source(tmp_path / "in", "yolo"), tmp_path / "out"
    command = "dataset", "fisheye", source, "--size", 64, "-o"
    cli(*command, out)
    assert "finished already" in cli(*command, out)
    assert "other sources or options" in cli(*command, out, "--seed", 1, fails=True)
    assert "no empty folder" in cli(*command, tmp_path, fails=True)
    assert "lies in the source" in cli(*command, source / "new", fails=True)


def test_scores_are_what_the_labels_imply(color_model, tmp_path, cli):
    """Every patch is found. Of the five red ones, one has no label and one lies in a crowd; and
    there is a label where there is nothing."""
    source = write_source(tmp_path / "in", "coco")
    content = json.loads((source / "all.json").read_text())
    content["annotations"][0] |= {
        "bbox": [190, 140, 20, 20],
        "segmentation": [corners(190, 140, 20, 20).ravel().tolist()],
    }
    content["annotations"][2]["iscrowd"] = 1
    (source / "all.json").write_text(json.dumps(content))
    printed = cli(
        "evaluate", color_model, source, "--json", "--backend", "cpu", "--input-size", "416x320"
    )
    report = json.loads(printed.splitlines()[0])
    red, blue = (report["by_class"][name] for name in BOXES)
    assert (red["objects"], red["box_precision"], red["box_recall"]) == (4, 75, 75)
    assert 50 < red["mask_map50"] < 76
    assert blue["box_map50"] == blue["mask_map50"] == blue["box_precision"] == 100
    assert blue["mask_map50_95"] > 80
    rings = {ring["from"]: (ring["objects"], ring["box_recall"]) for ring in report["by_distance"]}
    assert rings == {0: (1, 0), 25: (5, 100), 50: (3, 100)}


def test_scoring_through_views_tells_degrees_off_axis(color_model, tmp_path, cli):
    source, out = write_source(tmp_path / "in", "yolo"), tmp_path / "out"
    cli("dataset", "fisheye", source, "-o", out, "--focal", 150, "--size", 512, "--val-share", 1)
    table = cli(
        "evaluate",
        color_model,
        out,
        "--views",
        "auto",
        "--backend",
        "cpu",
        "--input-size",
        "512x256",
    )
    rows = {line[:10].strip(): line[10:].split() for line in table.splitlines()}
    assert rows["all"][0] == "10"
    assert rows["all"][5] == "100.0"
    assert rows["30 to 60"][0] == "10"  # 34 and 41 degrees
