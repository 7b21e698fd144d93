"""Opens the files in tests/formats, through the command line alone."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support.processes import ringsight

IMAGE = "dataset-1/images/val/e_f30.jpg"


def unpack(folder):
    """Makes a copy that commands may write into, with the archives' files beside the others."""
    shutil.copytree(Path(__file__).parents[1] / "formats", folder, dirs_exist_ok=True)
    for path in folder.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            for member in archive:
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def run_in(folder, command_line):
    done = ringsight(*command_line.split(), cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def replay(folder, arguments):
    printed = run_in(folder, f"replay {arguments} --jsonl -")
    return [json.loads(line) for line in printed.splitlines()]


def assert_models_see_the_discs(folder, detector, segmenter):
    (line,) = replay(folder, f"{IMAGE} --detector {detector} --segmenter {segmenter}")
    car, person = line["detections"]
    assert (car["label"], person["label"]) == ("car", "person")
    assert (car["score"], person["score"]) == pytest.approx((0.913, 0.864), abs=0.005)
    assert car["box_px"] == pytest.approx([55.22, 40.94, 73.62, 62.38], abs=0.1)
    assert person["center_px"] == pytest.approx([30.8, 43.1], abs=0.1)
    shares = {"field": 0.9246, "car": 0.0322, "person": 0.0432}
    assert line["class_shares"] == pytest.approx(shares, abs=0.001)
