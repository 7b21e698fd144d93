import pytest

from ringsight.errors import BackendError
from ringsight.runtime.engine import load_cupy
from tests.support.processes import ringsight


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_cuda_path_agrees_with_the_cpus(data, weights, precision):
    try:
        load_cupy()
    except BackendError as why:
        pytest.skip(str(why))
    clip = data / "clips/street_ring"
    camera = ["--lens", f"{clip}.calib_results.txt", "--mount", "down"]
    done = ringsight("check-gpu", weights, f"{clip}.mp4", *camera, "--precision", precision)
    assert done.returncode == 0, done.stderr
    assert "with a CUDA graph" in done.stdout
