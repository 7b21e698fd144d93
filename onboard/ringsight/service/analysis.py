"""What replay, flight and the tools need of a network, be it the detector or the segmenter."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Protocol

from ringsight.capture.frame import Frame
from ringsight.runtime.engine import Engine
from ringsight.stopwatch import Stopwatch
from ringsight.views.camera_setup import CameraSetup
from ringsight.views.layout import Layout
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.results import ResultMessage


class Analyser(Protocol):
    """One network on one camera."""

    @property
    def watch(self) -> Stopwatch: ...

    @property
    def engine(self) -> Engine: ...

    @property
    def layout(self) -> Layout: ...

    def analyse(self, camera: str, number: int, frame: Frame) -> ResultMessage: ...

    def describe(self, info: pb.Info, camera: pb.CameraInfo) -> None: ...


class Analysis(Protocol):
    """One network, loaded once for all cameras. Its analysers must run on one thread."""

    name: str
    topic_prefix: str
    max_rate_hz: float | None

    def new_message(self) -> ResultMessage: ...

    def start(self, setup: CameraSetup, first: Frame, *, sizes_vary: bool = False) -> Analyser:
        """The first frame settles the input size, and is what a new engine is checked on."""

    def describe(self, info: pb.Info) -> None: ...


class Engines:
    """Cameras with one input size share an engine. Building one does not hold up the others."""

    def __init__(self) -> None:
        self._engines: dict[Hashable, Engine] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def get(self, shape: Hashable, open_engine: Callable[[], Engine]) -> Engine:
        with self._locks[shape]:
            if shape not in self._engines:
                self._engines[shape] = open_engine()
            return self._engines[shape]


def info_message(
    analyses: Iterable[Analysis],
    lens_hashes: Mapping[str, str],
    analysers: Iterable[tuple[str, Analyser]],
) -> pb.Info:
    info = pb.Info(header=pb.Header(status=pb.STATUS_OK))
    cameras = {
        name: info.cameras.add(name=name, lens_sha256=sha256)
        for name, sha256 in lens_hashes.items()
    }
    for analysis in analyses:
        analysis.describe(info)
    for name, analyser in analysers:
        analyser.describe(info, cameras[name])
    return info
