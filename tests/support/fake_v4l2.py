"""A V4L2 driver for a camera that is absent. Its buffers are a real file, which the reader maps."""

import errno
import os
import select
import time
from collections import deque

from ringsight.capture import v4l2_abi as abi

_BUFFER_BYTES = 1 << 16
_STEPWISE = 3


class FakeDriver:
    """`modes` maps a FourCC to {size: rates}. A size of six numbers, or rates as a range, is
    stepwise. `layout` holds the fields with which it answers a choice of format."""

    def __init__(self, path, modes, *, buffers=4, capabilities=0x04000001, **layout):
        self.path, self._modes, self._layout = path, modes, layout
        self._buffers, self._capabilities = buffers, capabilities
        self._empty, self._filled = deque(), deque()
        self.is_streaming, self.chosen, self.interval = False, None, None
        self.failure, self.events = 0, select.POLLIN
        path.write_bytes(bytes(buffers * _BUFFER_BYTES))

    def expose(self, content, *, flags=abi.TIMESTAMP_MONOTONIC, at_ns=None):
        """As in a real driver, a picture is lost when no buffer is free."""
        assert self.is_streaming
        if not self._empty:
            return
        buffer = abi.Buffer(index=self._empty.popleft(), bytesused=len(content), flags=flags)
        at_ns = time.monotonic_ns() if at_ns is None else at_ns
        buffer.seconds, buffer.microseconds = divmod(at_ns // 1000, 10**6)
        with self.path.open("r+b") as memory:
            memory.seek(buffer.index * _BUFFER_BYTES)
            memory.write(content)
        self._filled.append(buffer)

    def register(self, *_):
        """With `poll`, it stands in for a poll object."""

    def poll(self, _timeout_ms):
        return [(0, self.events)]

    def ioctl(self, _device, request, argument):
        if self.failure:
            raise OSError(self.failure, os.strerror(self.failure))
        try:
            self._ANSWERS[request](self, argument)
        except (IndexError, KeyError):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL)) from None

    def _describe(self, capability):
        capability.device_caps = self._capabilities

    def _sizes(self, code):
        return self._modes[code.to_bytes(4, "little")]

    def _list_format(self, entry):
        entry.pixelformat = int.from_bytes(list(self._modes)[entry.index], "little")

    def _list_size(self, entry):
        size = list(self._sizes(entry.pixel_format))[entry.index]
        entry.type, entry.values[: len(size)] = abi.DISCRETE if len(size) == 2 else _STEPWISE, size

    def _list_interval(self, entry):
        sizes = self._sizes(entry.pixel_format)
        rates = sizes.get((entry.width, entry.height), next(iter(sizes.values())))
        if isinstance(rates, range):
            entry.type, entry.values[:4] = _STEPWISE, [(1, rates[-1], 1, rates[0])][entry.index]
        else:
            entry.type, entry.values[:2] = abi.DISCRETE, (1, rates[entry.index])

    def _set_format(self, asked):
        self.chosen = asked.pixelformat.to_bytes(4, "little"), (asked.width, asked.height)
        for name, value in self._layout.items():
            setattr(asked, name, value)

    def _set_interval(self, parameters):
        self.interval = parameters.numerator, parameters.denominator

    def _grant_buffers(self, request):
        request.count, self.is_streaming = self._buffers, False
        self._empty.clear()
        self._filled.clear()

    def _locate(self, buffer):
        buffer.length, buffer.offset = _BUFFER_BYTES, buffer.index * _BUFFER_BYTES

    def _take_back(self, buffer):
        assert buffer.index not in [*self._empty, *(one.index for one in self._filled)]
        with self.path.open("r+b") as memory:  # the driver may now write to it
            memory.seek(buffer.index * _BUFFER_BYTES)
            memory.write(b"\x55" * _BUFFER_BYTES)
        buffer.flags = buffer.bytesused = 0
        self._empty.append(buffer.index)

    def _hand_over(self, buffer):
        if not self._filled:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        filled = self._filled.popleft()
        for name in ("index", "bytesused", "flags", "seconds", "microseconds"):
            setattr(buffer, name, getattr(filled, name))

    def _stream(self, _kind):
        self.is_streaming = True

    _ANSWERS = {  # noqa: RUF012
        abi.QUERYCAP: _describe,
        abi.ENUM_FMT: _list_format,
        abi.ENUM_FRAMESIZES: _list_size,
        abi.ENUM_FRAMEINTERVALS: _list_interval,
        abi.S_FMT: _set_format,
        abi.S_PARM: _set_interval,
        abi.REQBUFS: _grant_buffers,
        abi.QUERYBUF: _locate,
        abi.QBUF: _take_back,
        abi.DQBUF: _hand_over,
        abi.STREAMON: _stream,
    }
