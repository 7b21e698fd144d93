import pytest

from tests.support.scenes import KALIBR


@pytest.fixture
def lens_file(tmp_path):
    path = tmp_path / "lens.yaml"
    path.write_text(KALIBR)
    return path
