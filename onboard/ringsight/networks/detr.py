"""Detection transformers: DETR, D-FINE and RT-DETR from Hugging Face, and Ultralytics' RT-DETR.

Each of a fixed number of queries gives one box, as its centre and size in shares of the input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from ringsight.arrays import Floats, Size
from ringsight.errors import ModelError
from ringsight.networks.detector import (
    BOX,
    SCORE,
    Detector,
    DetectorSettings,
    compare_candidates,
    xywh_to_xyxy,
)
from ringsight.networks.network import InvalidOutput, unknown_outputs
from ringsight.runtime.engine import Array, Engine
from ringsight.runtime.graph_edits import Nodes, set_nodes
from ringsight.runtime.model import FORMAT_KEY, FORMAT_VERSION, Differences, ModelFile
from ringsight.runtime.runners import Outputs
from ringsight.views.layout import Layout, RawView, Rect
from ringsight.views.planner import STRIDE, Planner

# The metadata's "head" tells what follows the box in each row of the one output:
SOFTMAX = "detr_softmax"  # class logits, and then that of no object
SIGMOID = "detr_sigmoid"  # an independent logit for each class
_ULTRALYTICS = "RTDETRDecoder"  # a score and a class
HEADS_BY_MODEL_TYPE = {
    "detr": SOFTMAX,
    "d_fine": SIGMOID,
    "rt_detr": SIGMOID,
    "rt_detr_v2": SIGMOID,
}
# Their libraries' defaults, except that at 0.5 over half of DETR's objects are false.
_SCORE_THRESHOLDS = {SOFTMAX: 0.7, SIGMOID: 0.5, _ULTRALYTICS: 0.25}


def detr_metadata(
    head: str, labels: Sequence[str], size_px: Size, *, is_fixed: bool, is_padded: bool
) -> dict[str, Any]:
    """Returns what an export from Hugging Face says about itself, and about its training images."""
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "task": "detect",
        "head": head,
        "names": dict(enumerate(labels)),
        "imgsz": size_px[::-1],
        "args": {"fixed": is_fixed, "padded": is_padded},
    }


@dataclass(frozen=True, kw_only=True)
class Detr(Detector):
    # DETR finds far fewer objects in a collage of views, so it gets each as an image of a batch.
    panel_count: int = 1

    @classmethod
    def accepts(cls, file: ModelFile) -> bool:
        return file.metadata.get("head") in _SCORE_THRESHOLDS

    @classmethod
    def from_file(cls, file: ModelFile) -> "Detr":
        if file.metadata["args"].get("fixed"):
            file = replace(file, fixed_size=file.nominal_size)
        settings = DetectorSettings(score_threshold=_SCORE_THRESHOLDS[file.metadata["head"]])
        panel_count = int(file.metadata.get("panels", 1))
        return replace(super().from_file(file), settings=settings, panel_count=panel_count)

    @property
    def _head(self) -> str:
        return str(self.file.metadata["head"])

    @property
    def graph_id(self) -> str:
        return f"{super().graph_id}-{self.panel_count}"

    def graph(self) -> onnx.ModelProto:
        graph = super().graph()
        if self.panel_count > 1:
            _batch_panels(graph.graph, self.size_px, self.panel_count)
        return graph

    def graph_source(self) -> bytes:
        return bytes(self.graph().SerializeToString())

    def engine_metadata(self) -> dict[str, Any]:
        return super().engine_metadata() | {"panels": self.panel_count}

    def fitted_to(
        self, planner: Planner, size_px: Size | None = None, *, sizes_vary: bool = False
    ) -> "Detr":
        detr = super().fitted_to(planner, size_px, sizes_vary=sizes_vary)
        panel_count = planner.panel_count(detr.size_px) if self._head == SOFTMAX else 1
        if not self.file.is_engine:
            return replace(detr, panel_count=panel_count)
        if (self.panel_count > 1) != (panel_count > 1):
            raise ModelError(
                f"{self.name} was built for another kind of views, and would miss objects in "
                "these; give its ONNX file, and an engine is built here"
            )
        return detr

    def natural_size(self, planner: Planner) -> Size:
        """DETR was trained on pictures of their own shape, and the others on one size only."""
        if self._head != SOFTMAX:
            return self.file.nominal_size
        if not planner.is_raw:
            return planner.panels_size(self.file.nominal_size)
        width, height = planner.camera.size_px
        short_px, long_px = sorted(self.file.nominal_size)
        scale = min(short_px / min(width, height), long_px / max(width, height))
        width, height = (max(2, round(side * scale / STRIDE)) * STRIDE for side in (width, height))
        return width, height

    def layout(self, planner: Planner) -> Layout:
        """Stretches a raw image to fill the input, unless the model was trained with padding."""
        layout = planner.layout(self.size_px, self.panel_count)
        view = layout.views[0]
        if not isinstance(view, RawView) or self.file.metadata["args"].get("padded"):
            return layout
        return replace(layout, views=(replace(view, rect=Rect(0, 0, *self.size_px)),))

    def check_engine(self, engine: Engine) -> None:
        self._queries(engine.outputs)

    def running_on(self, engine: Engine) -> "Detr":
        query_count = len(self._queries(engine.outputs))
        return replace(super().running_on(engine), max_candidates=query_count)

    def outputs_of(self, engine: Engine) -> Outputs:
        return Outputs(engine, engine.outputs)

    def candidates(self, outputs: Outputs) -> Floats:
        return self._candidate_rows(self._queries(outputs.tensors), self.settings.min_score)

    def compare(self, expected: Sequence[Floats], actual: Sequence[Floats]) -> Differences:
        lists = (self._candidate_rows(self._queries(outputs), -1) for outputs in (expected, actual))
        return compare_candidates(*lists, is_ranked=True)[0]

    def _queries(self, outputs: Sequence[Array]) -> Array:
        """Returns the one output without its batch, or refuses outputs of another shape."""
        count = len(self.labels)
        row_length = 4 + {SOFTMAX: count + 1, SIGMOID: count, _ULTRALYTICS: 2}[self._head]
        shapes = [tuple(output.shape) for output in outputs]
        if [(shape[0], shape[2:]) for shape in shapes] != [(1, (row_length,))]:
            raise unknown_outputs(self.file, outputs)
        return outputs[0][0]

    def _candidate_rows(self, queries: Floats, min_score: float) -> Floats:
        """Scores the queries as the model's own library does, and keeps those over `min_score`."""
        if not np.isfinite(queries).all():
            raise InvalidOutput
        rows = queries.astype(np.float32)
        if self._head == SOFTMAX:
            odds = np.exp(rows[:, 4:] - rows[:, 4:].max(axis=1, keepdims=True))
            scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]
            rows = np.column_stack([rows[:, BOX], scores.max(axis=1), scores.argmax(axis=1)])
        elif self._head == SIGMOID:  # the best pairs of a query and a class, as many as queries
            logits = rows[:, 4:].ravel()
            best = np.argpartition(-logits, len(rows) - 1)[: len(rows)]
            query_ids, class_ids = np.divmod(best, len(self.labels))
            scores = 1 / (1 + np.exp(-logits[best].clip(-80, 80)))
            rows = np.column_stack([rows[query_ids, BOX], scores, class_ids])
        width, height = self.size_px[0], self.size_px[1] // self.panel_count
        boxes = xywh_to_xyxy(rows[:, BOX]).clip(0, 1)
        boxes[:, 1::2] += np.arange(len(rows))[:, None] * self.panel_count // len(rows)
        rows[:, BOX] = boxes * [width, height, width, height] - 0.5
        return rows[rows[:, SCORE] > min_score].astype(np.float32)


def _batch_panels(graph: onnx.GraphProto, size_px: Size, count: int) -> None:
    """Makes a graph take stacked panels as a batch, and give all their queries in one list."""
    image, queries = graph.input[0], graph.output[0]
    before, after = Nodes(graph, "ringsight/panels"), Nodes(graph, "ringsight/queries")
    panels = before("Reshape", "ringsight/images", [3, count, size_px[1] // count, size_px[0]])
    before("Transpose", panels, perm=[1, 0, 2, 3], out=image.name)
    image.name = "ringsight/images"
    queries.name = after("Unsqueeze", after("Flatten", queries.name, axis=2), [0])
    queries.type.tensor_type.ClearField("shape")
    set_nodes(graph, [*before.made, *graph.node, *after.made])
