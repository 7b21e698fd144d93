"""The outputs of a segmenter."""

from collections.abc import Sequence
from dataclasses import dataclass

from ringsight.errors import ModelError
from ringsight.perception.segmenter_model import SegmenterModel
from ringsight.runtime.engine import Array


@dataclass(frozen=True)
class LabelHead:
    labels: Array  # (1, height, width) class ids
    logit_sum: Array  # one number
    logits: Array  # (1, classes, height, width), at the network's own resolution

    @classmethod
    def of(cls, model: SegmenterModel, outputs: Sequence[Array]) -> "LabelHead":
        """They are told apart by shape, as TensorRT may change their order."""
        if sorted(output.ndim for output in outputs) != [3, 4, 4]:
            raise ModelError(f"{model.shown_as} gives no label map; export it again")
        head = cls(*sorted(outputs, key=lambda output: (output.ndim, output.shape[1])))
        if head.logits.shape[1] != len(model.labels):
            raise ModelError(
                f"{model.shown_as} has {len(model.labels)} class names but gives logits of "
                f"{tuple(head.logits.shape)}; name a class for each channel of 1xCxHxW"
            )
        return head
