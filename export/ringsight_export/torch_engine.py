"""A checkpoint behind the engine interface, as the reference for its exports."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from ringsight.arrays import Size
from ringsight.runtime.engine import Device, allocate, new_stream


class TorchEngine:
    def __init__(self, checkpoint: Any, size_px: Size, device: Device, half: bool = False) -> None:
        self.name = f"torch {torch.__version__} on {device}"
        self.device = device
        self.capturable = device == "cuda"
        self.stream = new_stream(device)
        dtype = np.float16 if half else np.float32
        network = deepcopy(checkpoint.model).float().eval()
        network.end2end = False  # as it is exported
        self._network = network.fuse(verbose=False).to(device, torch.half if half else torch.float)
        self.input = allocate(device, (1, 3, size_px[1], size_px[0]), dtype)
        self._input = torch.as_tensor(self.input, device=device)
        samples = self._infer(torch.zeros_like(self._input))
        self.outputs = [allocate(device, tuple(sample.shape), dtype) for sample in samples]
        self._outputs = [torch.as_tensor(output, device=device) for output in self.outputs]
        if device == "cuda":
            torch.cuda.synchronize()
            self._stream = torch.cuda.ExternalStream(self.stream.ptr)  # type: ignore[no-untyped-call]
            # A CUDA graph keeps using the intermediates' addresses, so no one else may get them.
            self._pool = torch.cuda.MemPool()

    def _infer(self, tensor: torch.Tensor) -> Any:
        with torch.no_grad():
            return self._network(tensor)[0]

    def _fill_outputs(self) -> None:
        for output, result in zip(self._outputs, self._infer(self._input), strict=True):
            output.copy_(result)

    def run(self) -> None:
        if self.device == "cpu":
            self._fill_outputs()
            return
        with torch.cuda.stream(self._stream), torch.cuda.use_mem_pool(self._pool):
            self._fill_outputs()
