"""The job of `ringsight dataset`: reads the sources, converts each image and writes a new set."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar

from ringsight.errors import OutputError
from ringsight.files import check_new_folder
from ringsight.views.camera_setup import CameraSetup
from ringsight_training.dataset.annotations import Dataset, Item
from ringsight_training.dataset.folders import CONTACT_SHEET
from ringsight_training.dataset.old_fingerprint import old_fingerprint
from ringsight_training.dataset.reader import ReadOptions, check_items, read_dataset
from ringsight_training.dataset.splits import SplitOptions, assign_splits
from ringsight_training.dataset.writer import DatasetWriter, LabelledImage, is_ringsight_dataset
from ringsight_training.inputs import InputOptions
from ringsight_training.progress import Reporter, in_parallel, with_progress

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class DatasetJob:
    sources: Sequence[Path]
    output: Path
    reading: ReadOptions = field(default_factory=ReadOptions)
    splitting: SplitOptions = field(default_factory=SplitOptions)
    inputs: InputOptions = field(default_factory=InputOptions)
    command_options: Mapping[str, Any] = field(default_factory=dict)  # only for `old_fingerprint`


class Converter(Protocol):
    """Turns each item of a data set into the images of a new one."""

    output: Dataset  # the input, with the new set's classes, camera and provenance
    setup: CameraSetup
    is_thread_safe: bool

    def convert(self, item: Item, dropped: Counter[str]) -> Iterable[LabelledImage]: ...


def build_dataset(
    job: DatasetJob,
    kind: Callable[[Dataset, _T, DatasetJob], Converter],
    settings: _T,
    reporter: Reporter,
) -> None:
    """Writes a new data set with a `kind` of converter, or completes the same, stopped job."""
    for source in job.sources:
        if job.output.resolve().is_relative_to(source.resolve()):
            raise OutputError(f"{job.output} lies in the source {source}; put it beside that")
    if not is_ringsight_dataset(job.output):
        check_new_folder(job.output)
    with TemporaryDirectory(prefix="ringsight-") as scratch:
        data = read_dataset(job.sources, job.reading, frame_folder=Path(scratch))
        data = replace(data, items=assign_splits(data.items, job.splitting))
        digests = [stats.digest for stats in check_items(data.items)]
        converter = kind(data, settings, job)
        output, lens = converter.output, converter.setup.lens
        inputs = job.inputs.camera(data.camera), job.inputs.detector().input_size
        facts = digests, output, lens, settings, job.reading, inputs
        fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()
        old = old_fingerprint(job.command_options, digests, output, lens)
        writer = DatasetWriter(job.output, output, lens, [fingerprint, old])
        reporter.on_start()
        if writer.is_finished:
            reporter.write_line(f"{job.output} is finished already")
            return

        def convert(item: Item) -> None:
            dropped = Counter[str]()
            writer.write(item, converter.convert(item, dropped), dropped)

        waiting = [item for item in data.items if not writer.record_of(item).exists()]
        if done := len(data.items) - len(waiting):
            reporter.write_line(f"going on after {done} of {len(data.items)} images")
        if converter.is_thread_safe:
            list(in_parallel(convert, waiting, "warping"))
        else:
            list(map(convert, with_progress(waiting, "labelling")))
    counts = [f"{count} {what}" for what, count in writer.finish().items()]
    if output.labelled_by:
        counts.insert(0, "model-labelled")
    reporter.write_line(f"{job.output}: {', '.join(counts)}. Look at its {CONTACT_SHEET}")
