"""The ctypes structs and numbers against linux/videodev2.h, as the C compiler reads it."""

import ctypes
import shutil
import subprocess

import pytest

from ringsight.capture import v4l2_abi as abi

# Each struct's name in C, and those members whose names differ there.
_PIXEL_MEMBERS = (
    "width height pixelformat field bytesperline sizeimage colorspace priv flags ycbcr_enc "
    "quantization xfer_func"
)
_STRUCTS = {
    abi.Capability: ("capability", {"names": "driver"}),
    abi.FormatDescription: ("fmtdesc", {}),
    abi.FrameSize: ("frmsizeenum", {"values": "stepwise"}),
    abi.FrameInterval: ("frmivalenum", {"values": "stepwise"}),
    abi.Format: ("format", {name: f"fmt.pix.{name}" for name in _PIXEL_MEMBERS.split()}),
    abi.StreamParameters: (
        "streamparm",
        {name: f"parm.capture.{name}" for name in ("capability", "capturemode")}
        | {name: f"parm.capture.timeperframe.{name}" for name in ("numerator", "denominator")},
    ),
    abi.BufferRequest: ("requestbuffers", {"flags": None}),  # older headers lack it
    abi.Buffer: (
        "buffer",
        {"seconds": "timestamp.tv_sec", "microseconds": "timestamp.tv_usec", "offset": "m.offset"},
    ),
}
_PADDING = ("alignment", "rest", "reserved")
_REQUESTS = (
    "QUERYCAP ENUM_FMT S_FMT REQBUFS QUERYBUF QBUF DQBUF STREAMON S_PARM ENUM_FRAMESIZES "
    "ENUM_FRAMEINTERVALS"
)
_CONSTANTS = {
    "BUF_TYPE_VIDEO_CAPTURE": abi.VIDEO_CAPTURE,
    "CAP_VIDEO_CAPTURE": abi.VIDEO_CAPTURE,
    "CAP_STREAMING": abi.CAP_STREAMING,
    "MEMORY_MMAP": abi.MEMORY_MMAP,
    "FRMSIZE_TYPE_DISCRETE": abi.DISCRETE,
    "FRMIVAL_TYPE_DISCRETE": abi.DISCRETE,
    "FIELD_NONE": abi.FIELD_NONE,
    "BUF_FLAG_ERROR": abi.BUFFER_ERROR,
    "BUF_FLAG_TIMESTAMP_MASK": abi.TIMESTAMP_MASK,
    "BUF_FLAG_TIMESTAMP_MONOTONIC": abi.TIMESTAMP_MONOTONIC,
} | dict(zip(("FIELD_SEQ_TB", "FIELD_SEQ_BT", "FIELD_ALTERNATE"), abi.SPLIT_FIELDS, strict=True))


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_structs_and_requests_are_the_kernels():
    claims = {f"VIDIOC_{name}": getattr(abi, name) for name in _REQUESTS.split()}
    claims |= {f"V4L2_{name}": value for name, value in _CONSTANTS.items()}
    for struct, (name, renamed) in _STRUCTS.items():
        claims[f"sizeof(struct v4l2_{name})"] = ctypes.sizeof(struct)
        for member, _ in struct._fields_:
            if member not in _PADDING and (in_c := renamed.get(member, member)):
                claims[f"offsetof(struct v4l2_{name}, {in_c})"] = getattr(struct, member).offset
    program = "#include <stddef.h>\n#include <linux/videodev2.h>\n" + "".join(
        f'_Static_assert({what} == {value}u, "{what} is not {value}");\n'
        for what, value in claims.items()
    )
    command = ["cc", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
