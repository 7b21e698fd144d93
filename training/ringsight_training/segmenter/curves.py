"""A run's history, as a picture and as a table."""

import csv
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from matplotlib.figure import Figure

from ringsight.files import atomic_write


@dataclass(frozen=True, slots=True)
class Epoch:
    epoch: int  # from 1
    loss: float
    val_miou: float  # in per cent
    seconds: float


def write_table(history: list[Epoch], path: Path) -> None:
    with atomic_write(path) as draft, draft.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(field.name for field in fields(Epoch))
        table.writerows([round(value, 4) for value in astuple(epoch)] for epoch in history)


def draw_curves(history: list[Epoch], path: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for place, (name, title) in enumerate([("loss", "Training loss"), ("val_miou", "Val mIoU")], 1):
        axes = figure.add_subplot(1, 2, place, title=title, xlabel="Epoch")
        axes.plot([one.epoch for one in history], [getattr(one, name) for one in history], ".-")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    with atomic_write(path) as draft:
        figure.savefig(draft)
