"""A training run: epochs, validation, and files that are whole whenever it is stopped."""

import logging
import math
import os
import time
from collections.abc import Iterator
from dataclasses import astuple, replace

import torch
from torch.utils.data import DataLoader

from ringsight.files import check_outputs
from ringsight_training.errors import TrainingError
from ringsight_training.hardware import Hardware
from ringsight_training.progress import with_progress
from ringsight_training.run_files import RunFiles
from ringsight_training.segmenter.checkpoint import Checkpoint, load_checkpoint
from ringsight_training.segmenter.crops import Crops
from ringsight_training.segmenter.curves import Epoch, draw_curves, write_table
from ringsight_training.segmenter.learner import Learner
from ringsight_training.segmenter.lesson import Lesson
from ringsight_training.segmenter.network import AerialPass, Shape
from ringsight_training.segmenter.recipe import Recipe
from ringsight_training.segmenter.scores import confusion, mean_iou

_log = logging.getLogger("ringsight.training")
_FEWEST_STEPS = 10  # in an epoch, or the statistics of batch norm never settle on a tiny data set
_MOST_WORKERS = 8


class Run:
    def __init__(
        self, lesson: Lesson, recipe: Recipe, files: RunFiles, hardware: Hardware, resume: bool
    ) -> None:
        self._lesson, self._recipe, self._files, self._hardware = lesson, recipe, files, hardware
        hardware.from_leader(lambda: check_outputs([*astuple(files), files.curves], []))
        self._checkpoint = hardware.from_leader(self._resumed if resume else self._fresh)
        self._learner = Learner(self._checkpoint.network, recipe, lesson.class_weights, hardware)
        self.history: list[Epoch] = []
        if progress := self._checkpoint.progress:
            self._learner.restore(progress["learner"])
            self.history = [Epoch(*values) for values in progress["history"]]
        crops_a_step = recipe.batch_size * hardware.processes
        self._steps = max(_FEWEST_STEPS, math.ceil(lesson.crops_an_epoch / crops_a_step))
        _log.info("%d steps an epoch of %dx%d crops, %s", self._steps, *lesson.crop_px, hardware)

    def _fresh(self) -> Checkpoint:
        lesson, recipe = self._lesson, self._recipe
        if self._files.last.exists():
            _log.warning("starting anew, over %s; --resume would go on from it", self._files.last)
        torch.manual_seed(recipe.seed)
        network = AerialPass(Shape(len(lesson.classes.names), recipe.width, recipe.pyramid))
        if recipe.starts_from_imagenet:
            network.encoder.load_imagenet()
        elif recipe.pretrained:
            _log.info("ImageNet weights exist only at width 1, so this starts from scratch")
        return Checkpoint(network, lesson.classes, lesson.samples.size_px, lesson.samples.domain)

    def _resumed(self) -> Checkpoint:
        path = self._files.last
        checkpoint = load_checkpoint(path)
        if not checkpoint.progress or checkpoint.progress["data"] != self._lesson.fingerprint:
            raise TrainingError(
                f"{path} is from a run on other images, classes or views; give the same ones, or "
                "leave out --resume"
            )
        for name, value in self._recipe.model_dump(exclude={"epochs"}).items():
            if (before := checkpoint.progress["recipe"][name]) != value:
                raise TrainingError(
                    f"{path} was trained with {name} {before}, not {value}; give the same options, "
                    "or leave out --resume"
                )
        return checkpoint

    @property
    def best(self) -> Epoch:
        return max(reversed(self.history), key=lambda epoch: epoch.val_miou)

    def epochs(self) -> Iterator[Epoch]:
        """Trains, and gives each epoch once it is saved."""
        for index in range(len(self.history), self._recipe.epochs):
            start_s = time.monotonic()
            loss = self._learn(index)
            if not math.isfinite(loss):
                raise TrainingError(
                    f"the loss is NaN in epoch {index + 1}, which is not saved; lower "
                    "--learning-rate, or pass --fp32"
                )
            miou = self._validate()
            self.history.append(Epoch(index + 1, loss, 100 * miou, time.monotonic() - start_s))
            if self._hardware.leads:
                self._save()
            yield self.history[-1]

    def _learn(self, epoch: int) -> float:
        lesson, recipe, hardware = self._lesson, self._recipe, self._hardware
        count = self._steps * recipe.batch_size * hardware.processes
        on_gpu = hardware.device.type == "cuda"  # a CPU has no cores to spare for workers
        batches = DataLoader(
            Crops(lesson.samples, lesson.train, lesson.crop_px, lesson.class_weights, recipe.seed),
            recipe.batch_size,
            sampler=[(epoch, n) for n in range(hardware.rank, count, hardware.processes)],
            num_workers=min(_MOST_WORKERS, os.cpu_count() or 1) if on_gpu else 0,
            pin_memory=on_gpu,
            multiprocessing_context="fork"
            if on_gpu
            else None,  # a sampler does not survive a pickle
        )
        shown = with_progress(batches, f"epoch {epoch + 1}") if hardware.leads else batches
        total = torch.zeros((), device=hardware.device)
        for step, (pictures, labels) in enumerate(shown):
            done = (epoch + step / self._steps) / recipe.epochs
            total += self._learner.learn(pictures, labels, done)
        return float(hardware.summed(total)) / (self._steps * hardware.processes)

    def _validate(self) -> float:
        lesson, hardware = self._lesson, self._hardware
        self._learner.agree()
        classes = len(lesson.classes.names)
        counts = torch.zeros((classes, classes + 1), dtype=torch.int64)
        for pair in lesson.val[hardware.rank :: hardware.processes]:
            sample = lesson.samples.read(pair)
            predicted = self._learner.predict(sample.picture, lesson.samples.wraps)
            counts += torch.from_numpy(confusion(sample.labels, predicted, classes))
        return mean_iou(hardware.summed(counts).numpy())

    def _save(self) -> None:
        """The best comes first: a stop between the two then repeats the epoch, and loses none."""
        if self.best is self.history[-1]:
            replace(self._checkpoint, progress=None).save(self._files.best)
        progress = {
            "recipe": self._recipe.model_dump(),
            "data": self._lesson.fingerprint,
            "history": [astuple(epoch) for epoch in self.history],
            "learner": self._learner.state(),
        }
        replace(self._checkpoint, progress=progress).save(self._files.last)
        write_table(self.history, self._files.table)
        draw_curves(self.history, self._files.curves)
