import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.deploy.probe import Probe


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The folder in which the C++ subscriber, its example and the probe have been built."""
    if missing := [
        one for one in ("cmake", "c++", "protoc", "pkg-config") if not shutil.which(one)
    ]:
        pytest.skip(f"the C++ subscriber needs {', '.join(missing)}")
    if subprocess.run(["pkg-config", "--exists", "libzmq", "protobuf", "zlib"]).returncode:
        pytest.skip("the C++ subscriber needs libzmq3-dev, libprotobuf-dev and zlib1g-dev")
    folder = tmp_path_factory.mktemp("subscriber")
    _run("cmake", "-S", Path(__file__).parent, "-B", folder, "-DCMAKE_UNITY_BUILD=ON")
    _run("cmake", "--build", folder, "--parallel", "2")
    return folder


@pytest.fixture
def subscriber(build):
    with ExitStack() as stack:
        yield lambda *given, **named: stack.enter_context(closing(Probe(build, *given, **named)))
