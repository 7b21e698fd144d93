"""SAM and SAM 2, behind one small interface."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch

from ringsight.arrays import Floats, Image
from ringsight.errors import ModelError
from ringsight_training.hardware import Hardware
from ringsight_training.teacher.hub import load_pretrained

DEFAULT_TEACHER = "facebook/sam2.1-hiera-tiny"
PROMPTS_AT_ONCE = 8


class Sam:
    """Answers with logits on a coarse grid, and with its own estimate of each mask's IoU."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        self._network, self._processor = load_pretrained(
            name, "teacher", "AutoModelForMaskGeneration", hardware
        )
        if not hasattr(self._network, "get_image_embeddings"):
            raise ModelError(f"{name} is no SAM; use {DEFAULT_TEACHER}")
        self._hardware = hardware

    @torch.inference_mode()
    def look_at(self, picture: Image) -> None:
        inputs = self._processor(
            cv2.cvtColor(picture, cv2.COLOR_BGR2RGB),
            return_tensors="pt",
            input_data_format="channels_last",
        )
        pixels = inputs["pixel_values"].to(self._hardware.device)
        # SAM pads the picture to a square, and SAM 2 stretches it.
        filled = inputs.get("reshaped_input_sizes", [pixels.shape[2:]])[0]
        self._scale = (np.array(filled) / picture.shape[:2])[::-1]
        self._side_px = pixels.shape[3]
        with self._hardware.autocast():
            self._embeddings = self._network.get_image_embeddings(pixels)

    def cells_per_px(self, logits: Floats) -> Floats:
        """Across and down, from the picture's corner."""
        return np.asarray(self._scale * logits.shape[-1] / self._side_px)

    def in_boxes(self, boxes: Floats) -> tuple[Floats, Floats]:
        """(N, rows, columns) and (N,), for (N, 2, 2) corners."""
        logits, qualities = self._ask(input_boxes=(boxes * self._scale).reshape(1, -1, 4))
        return logits[:, 0], qualities[:, 0]

    def at_points(self, points: Floats) -> Iterator[tuple[Floats, Floats, float]]:
        """Each point with logits and a quality, three times: for a whole, a part, and its part."""
        logits, qualities = self._ask(input_points=(points * self._scale)[None, :, None])
        for index in np.ndindex(qualities.shape):
            yield points[index[0]], logits[index], float(qualities[index])

    @torch.inference_mode()
    def _ask(self, **prompts: Floats) -> tuple[Floats, Floats]:
        device = self._hardware.device
        tensors = {
            k: torch.tensor(v, dtype=torch.float32, device=device) for k, v in prompts.items()
        }
        with self._hardware.autocast():
            answer = self._network(
                image_embeddings=self._embeddings,
                multimask_output="input_points" in prompts,
                **tensors,
            )
        return answer.pred_masks[0].float().cpu().numpy(), answer.iou_scores[
            0
        ].float().cpu().numpy()
