"""A training run, whose files are whole whenever it is stopped."""

import logging
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import yaml
from ultralytics.nn.tasks import load_checkpoint, yaml_model_load
from ultralytics.utils import RANK
from ultralytics.utils.torch_utils import strip_optimizer

from ringsight.errors import first_line
from ringsight.files import atomic_write, require_file
from ringsight_training.detector.data import YoloSet
from ringsight_training.detector.recipe import Recipe
from ringsight_training.detector.scoring import Scores, score
from ringsight_training.detector.trainer import SteadyTrainer, Trainer
from ringsight_training.errors import TrainingError
from ringsight_training.run_files import RunFiles

_log = logging.getLogger("ringsight.training")
_DEPTH = 0.33  # as in YOLOv8n and YOLOv8s
_OURS = ("model", "data", "resume", "save_dir", "project", "name", "save", "val", "task", "mode")


@dataclass(frozen=True)
class _AfterEpoch:
    """A callback that can be pickled, for the processes of several GPUs."""

    files: RunFiles
    tell: Callable[[str], None]

    def __call__(self, trainer: Any) -> None:
        if RANK > 0:
            return
        if trainer.best_fitness == trainer.fitness:  # first, so that a stop between loses nothing
            with atomic_write(self.files.best) as draft:
                strip_optimizer(trainer.last, str(draft))
        for source, target in ((trainer.last, self.files.last), (trainer.csv, self.files.table)):
            with atomic_write(target) as draft:
                shutil.copyfile(source, draft)
        loss, map50 = float(sum(trainer.tloss.values())), 100 * trainer.metrics["metrics/mAP50(M)"]
        epoch = f"{trainer.epoch + 1}/{trainer.epochs}"
        self.tell(f"epoch {epoch}: loss {loss:.3f}, val mask mAP50 {map50:.1f}")


class Run:
    """Ultralytics works in `scratch`. Without `start` the network begins from random weights."""

    def __init__(
        self,
        data: YoloSet,
        recipe: Recipe,
        files: RunFiles,
        scratch: Path,
        start: Any,
        resume: bool,
    ) -> None:
        self._data, self._files, self._scratch = data, files, scratch
        for key, _ in recipe.settings:
            if key in _OURS:
                raise TrainingError(f"--set cannot change {key}; leave it out")
        self._settings = {
            "model": str(start.ckpt_path) if start else str(_architecture(recipe, scratch)),
            "data": str(data.describe_in(scratch)),
            "save_dir": str(scratch / "run"),
            "amp": not recipe.fp32,
            "plots": False,
        } | recipe.overrides
        is_small = recipe.is_small_set(len(data.train), from_scratch=not start)
        if resume:
            self._settings["resume"] = str(self._unfinished())
        elif is_small:
            self._settings = recipe.small_set_defaults(len(data.train)) | self._settings
        if is_small:
            _log.info("a small set: batch norm is kept as it is, and each batch is a step")
        try:
            self._trainer = (SteadyTrainer if is_small else Trainer)(overrides=dict(self._settings))
        except (SyntaxError, TypeError, ValueError) as error:  # its words for a wrong setting
            raise TrainingError(
                f"a setting is wrong ({_plain(error)}); check --set and --device"
            ) from None
        if self._trainer.ddp and not find_spec("cloudpickle"):
            raise TrainingError("several GPUs need one more package; pip install cloudpickle")
        if resume and files.table.exists():
            shutil.copyfile(files.table, self._trainer.csv)

    def _unfinished(self) -> Path:
        path = self._files.last
        require_file(path, "checkpoint", TrainingError)
        copied = shutil.copyfile(path, self._scratch / "last.pt")
        try:
            network, saved = load_checkpoint(copied)
            before = saved["train_args"]
        except Exception as error:  # unpickling can raise anything
            raise TrainingError(
                f"{path} is unusable ({_plain(error)}); leave out --resume"
            ) from None
        if list(network.names.values()) != self._data.names:
            raise TrainingError(
                f"{path} has other classes; give the same data, or leave out --resume"
            )
        if not 0 < (done := saved["epoch"] + 1) < self._settings["epochs"]:
            raise TrainingError(f"{path} has had {done} epochs already; give more --epochs")
        for key in self._settings.keys() - {*_OURS, "device", "epochs"}:
            if before.get(key) != self._settings[key]:
                raise TrainingError(
                    f"{path} was trained with {key} {before.get(key)}, not {self._settings[key]}; "
                    "give the same options, or leave out --resume"
                )
        before["epochs"] = self._settings["epochs"]  # Ultralytics takes them only from the file
        torch.save(saved, copied)
        return copied

    def score(self, network: Any) -> Scores:
        return score(network, self._data, self._settings, self._scratch)

    def train(self, tell: Callable[[str], None]) -> Scores:
        """Gives the scores of the best epoch, as it was saved."""
        self._trainer.add_callback("on_model_save", _AfterEpoch(self._files, tell))
        self._trainer.train()
        copied = shutil.copyfile(self._files.best, self._scratch / "best.pt")
        return self.score(load_checkpoint(copied)[0])


def _architecture(recipe: Recipe, scratch: Path) -> Path:
    layers = yaml_model_load("yolov8-seg.yaml")
    layers["scales"] = {"custom": [_DEPTH, recipe.width, recipe.max_channels]}
    (path := scratch / "custom-seg.yaml").write_text(yaml.safe_dump(layers))
    return path


def _plain(error: Exception) -> str:
    return re.sub(r"\x1b\[\d+m", "", first_line(error))
