import gc
import os
import sys
from pathlib import Path

import pytest

from benchmarks.data import VARIABLE
from tests.support import fake_cupy, fake_tensorrt, timecode
from tests.support.color_model import write_color_model
from tests.support.scenes import write_video

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="only GPU tests may be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.option.fail_on_skip and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["YOLO_CONFIG_DIR"] = str(tmp_path_factory.mktemp("ultralytics"))


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """With torch imported, a full collection would stop the tests' listeners for 0.3 s."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get(VARIABLE)
    if not folder or not Path(folder).is_dir():
        pytest.skip(f"{VARIABLE} does not name the folder of public test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def color_model(tmp_path_factory):
    return write_color_model(tmp_path_factory.mktemp("models") / "colors.onnx")


@pytest.fixture(scope="session")
def detector(color_model):
    """A config's table, for pictures of a time code's size."""
    return {"model": color_model, "input_size": "320x256", "backend": "cpu"}


@pytest.fixture(scope="session")
def moving_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "moving.mp4"
    return write_video(path, [timecode.picture(tick) for tick in range(32)])


@pytest.fixture(scope="session")
def gstreamer():
    gi = pytest.importorskip("gi", reason="PyGObject is not installed")
    try:
        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0", "GstRtspServer": "1.0"})
    except ValueError as error:
        pytest.skip(f"GStreamer and its RTSP server are not installed ({error})")


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    """CuPy and TensorRT doubles, and an empty engine cache. Gives the TensorRT double."""
    tensorrt = fake_tensorrt.module()
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tensorrt
