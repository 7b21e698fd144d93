"""Ultralytics' trainer: kept at home, and quicker on a CPU. Set its environment first."""

from typing import Any

import torch
import ultralytics.data.utils
import ultralytics.engine.trainer
import ultralytics.utils.callbacks
from ultralytics.models.yolo.segment import SegmentationTrainer
from ultralytics.utils import DEFAULT_CFG

from ringsight_training.hardware import open_hardware


def keep_at_home() -> None:
    """These have no setting."""
    ultralytics.data.utils.check_font = lambda *_: None  # downloads one
    ultralytics.data.utils._replace_image = lambda *_: None  # rewrites JPEGs that have a trailer
    ultralytics.engine.trainer.check_amp = lambda model: (
        next(model.parameters()).is_cuda
    )  # downloads a model
    ultralytics.utils.callbacks.add_integration_callbacks = lambda _: None  # analytics, trackers


class Trainer(SegmentationTrainer):  # type: ignore[misc]
    """With several GPUs, Ultralytics' launcher makes one in each process."""

    def __init__(
        self, cfg: Any = DEFAULT_CFG, overrides: Any = None, _callbacks: Any = None
    ) -> None:
        keep_at_home()
        super().__init__(cfg, overrides, _callbacks)

    def _setup_train(self) -> None:
        super()._setup_train()
        if self.device.type != "cpu":
            return
        # Only now, as the averaged copy that is validated and saved must stay plain.
        with open_hardware("cpu", mixed_precision=bool(self.args.amp)) as hardware:
            predict = self.model.to(memory_format=torch.channels_last).predict

        def predict_quickly(images: torch.Tensor, *others: Any, **named: Any) -> Any:
            with hardware.autocast():
                outputs = predict(
                    images.contiguous(memory_format=torch.channels_last), *others, **named
                )
            return _in_fp32(outputs)

        self.model.predict = predict_quickly

    def final_eval(self) -> None:
        """The run scores the file that it keeps."""


class SteadyTrainer(Trainer):
    """Keeps the checkpoint's batch norm statistics. A few images would replace them within an
    epoch, and every layer that was learnt on the old ones would then be wrong."""

    def _model_train(self) -> None:
        super()._model_train()
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()


def _in_fp32(outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return {name: _in_fp32(one) for name, one in outputs.items()}
    if isinstance(outputs, list | tuple):
        return type(outputs)(map(_in_fp32, outputs))
    return outputs.float() if isinstance(outputs, torch.Tensor) else outputs
