from pathlib import Path

import pytest

from benchmarks.data import WEIGHTS
from ringsight_export.checkpoint import load_checkpoint


@pytest.fixture(scope="session")
def weights(data):
    return data / WEIGHTS


@pytest.fixture(scope="session")
def stock_onnx(weights, tmp_path_factory):
    """As `yolo export format=onnx` writes it."""
    return Path(load_checkpoint(weights, tmp_path_factory.mktemp("stock")).export(format="onnx"))
