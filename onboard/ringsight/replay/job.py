"""What a replay is to do, and its outputs."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from ringsight.config import Config
from ringsight.files import check_outputs, written_whole
from ringsight.wire import ringsight_pb2 as pb
from ringsight.wire.lines import frame_status
from ringsight.wire.publisher import Publisher
from ringsight.wire.results import ResultMessage

STANDARD_OUTPUT = Path("-")


@dataclass(frozen=True, kw_only=True)
class ReplayJob:
    footage: Path
    config: Config  # with the one camera that is replayed; for messages, none means all
    config_file: Path | None = None
    telemetry: Path | None = None
    telemetry_offset_s: float = 0.0
    jsonl: Path | None = None
    video: Path | None = None
    endpoint: str | None = None
    realtime: bool = False

    @property
    def output_files(self) -> list[Path]:
        return [path for path in (self.jsonl, self.video) if path and path != STANDARD_OUTPUT]

    def check_outputs(self, footage: Iterable[Path]) -> None:
        inputs = [*footage, self.config_file, self.telemetry, *self.config.files]
        check_outputs(self.output_files, filter(None, inputs))

    def open_publisher(self, stack: ExitStack) -> Publisher | None:
        if not self.endpoint:
            return None
        publisher = Publisher(self.endpoint, replay=True, access=self.config.publish.access)
        return stack.enter_context(closing(publisher))

    def open_files(self, stack: ExitStack) -> tuple[TextIO | None, Path | None]:
        """For the lines and the video. All are closed before any takes its name, so that a full
        disk leaves none."""
        drafts = {path: stack.enter_context(written_whole(path)) for path in self.output_files}
        lines = sys.stdout if self.jsonl else None
        if self.jsonl in drafts:
            lines = stack.enter_context(drafts[self.jsonl].open("w"))
        return lines, self.video and drafts[self.video]


@dataclass
class Summary:
    statuses: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0

    def count(self, results: Sequence[ResultMessage]) -> None:
        """Those of one frame."""
        self.statuses[frame_status(results)] += 1
        for message in results:
            if isinstance(message, pb.DetectionList):
                self.labels.update(one.label for one in message.detections)


def write_line(lines: TextIO, fields: dict[str, Any]) -> None:
    print(json.dumps(fields, separators=(",", ":")), file=lines, flush=True)


def sleep_until(time_ns: int) -> None:
    time.sleep(max(0, time_ns - time.monotonic_ns()) / 1e9)
