"""What can be checked against NVIDIA's own software without a GPU."""

import enum
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ringsight.networks.yolo.head import decoder_source
from ringsight.runtime.cuda_sampler import mesh_source, sampler_source
from tests.support import fake_tensorrt


@pytest.mark.parametrize("architecture", ["sm_87", "sm_110"])  # Orin, Thor
@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float16)], ids=str)
def test_kernels_compile_for_jetsons(architecture, dtype):
    from cuda.bindings import nvrtc

    for source in (sampler_source(dtype), mesh_source(), decoder_source(dtype, dtype)):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert (status, log.strip(b"\0")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
        assert nvrtc.nvrtcGetCUBINSize(program)[1] > 1000


def empty_libraries(bindings, folder):
    """The bindings import once their symbols resolve, even to functions that do nothing."""
    undefined = subprocess.check_output(["nm", "-D", "--undefined-only", bindings], text=True)
    symbols = re.findall(r" U (?!_?Py)(\w+)$", undefined, re.MULTILINE)
    source = "".join(f"long {symbol}() {{ return 0; }}\n" for symbol in symbols)
    needed = subprocess.check_output(["readelf", "-d", bindings], text=True)
    for library in re.findall(r"\[(libnv[\w.]+)\]", needed):
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / library]
        subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("version", ["10.3", "11"])
def test_every_name_in_the_tensorrt_double_is_real(version, tmp_path):
    """The product runs on the double, so it can use no other names."""
    installed = sorted(Path(sys.prefix).glob(f"tensorrt/{version}.*"))
    if not installed:
        pytest.skip("TensorRT's bindings come with make install")
    empty_libraries(installed[0] / "tensorrt_bindings/tensorrt.so", tmp_path)
    names = [
        (kind.__name__, member)
        for kind in fake_tensorrt.PUBLIC
        for member in [
            "__init__",
            *(kind.__members__ if issubclass(kind, enum.Enum) else vars(kind)),
        ]
        if member == "__init__" or not member.startswith("_")
    ]
    program = f"""
import json, tensorrt_bindings as trt
missing = [name for name in {names} if not hasattr(getattr(trt, name[0]), name[1])]
print(json.dumps([trt.__version__, missing]))
"""
    environment = os.environ | {"PYTHONPATH": str(installed[0]), "LD_LIBRARY_PATH": str(tmp_path)}
    real_version, missing = json.loads(
        subprocess.check_output([sys.executable, "-c", program], env=environment)
    )
    assert real_version.startswith(version)
    assert len(names) > 35
    assert missing == []
