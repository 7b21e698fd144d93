"""One picture of the worst cases: a row each, with the image, the truth and the prediction."""

from pathlib import Path

import cv2
import numpy as np

from ringsight.arrays import Image
from ringsight.capture.footage import read_image
from ringsight.drawing.segment_overlay import draw_legend, tinted
from ringsight.errors import OutputError
from ringsight.files import atomic_write, check_outputs
from ringsight_training.segmenter.classes import IGNORED
from ringsight_training.segmenter.evaluation import Case, Scores
from ringsight_training.segmenter.folders import Pair

_PANEL_WIDTH_PX = 512
_CAPTION_PX = 22


def check_picture_path(path: Path, pairs: list[Pair]) -> None:
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise OutputError(f"cannot write a picture as {path}; end it in .jpg or .png")
    check_outputs([path], (file for pair in pairs for file in (pair.image, pair.mask)))


def draw_worst_cases(scores: Scores, path: Path) -> None:
    sheet = np.vstack([_row(case, scores.labels) for case in scores.worst])
    with atomic_write(path) as draft:
        draft.write_bytes(cv2.imencode(path.suffix, sheet)[1].tobytes())


def _row(case: Case, labels: tuple[str, ...]) -> Image:
    image = read_image(case.image)
    wrong = (case.truth != case.predicted) & (case.truth != IGNORED)
    marked = np.where(wrong[..., None], np.array([0, 0, 255], np.uint8), image)
    return np.hstack(
        [
            _panel(marked, f"{case.wrong_share:.0%} wrong: {case.image.name}"),
            _panel(tinted(image, case.truth), "truth", _shares(case.truth, labels)),
            _panel(tinted(image, case.predicted), "predicted", _shares(case.predicted, labels)),
        ]
    )


def _shares(class_ids: Image, labels: tuple[str, ...]) -> dict[str, float]:
    counts = np.bincount(class_ids.ravel(), minlength=IGNORED)[: len(labels)]
    return dict(zip(labels, (counts / max(1, counts.sum())).tolist(), strict=True))


def _panel(picture: Image, caption: str, shares: dict[str, float] | None = None) -> Image:
    height = max(1, round(picture.shape[0] * _PANEL_WIDTH_PX / picture.shape[1]))
    small = cv2.resize(picture, (_PANEL_WIDTH_PX, height), interpolation=cv2.INTER_AREA)
    draw_legend(small, shares or {})
    panel = cv2.copyMakeBorder(small, _CAPTION_PX, 0, 0, 4, cv2.BORDER_CONSTANT)
    cv2.putText(panel, caption, (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)
    return panel
