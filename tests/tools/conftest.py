import logging
from pathlib import Path

import pytest
import torch

from benchmarks.data import WEIGHTS
from ringsight.cli.main import main
from ringsight_export.checkpoint import load_checkpoint


@pytest.fixture(scope="session")
def weights(data):
    return data / WEIGHTS


@pytest.fixture(scope="session")
def stock_onnx(weights, tmp_path_factory):
    """As `yolo export format=onnx` writes it."""
    return Path(load_checkpoint(weights, tmp_path_factory.mktemp("stock")).export(format="onnx"))


@pytest.fixture(scope="module")
def one_thread():
    """Tiny tensors gain nothing from more, and stall on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def cli(capsys):
    """The command line in this process, which spares its imports. Gives what it printed."""
    logger = logging.getLogger("ringsight")
    before = logger.handlers, logger.propagate

    def run(*arguments, fails=False):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert bool(status) == fails, printed.err
        return printed.err if fails else printed.out + printed.err

    yield run
    logger.handlers, logger.propagate = before
