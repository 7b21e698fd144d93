"""A torch module as an ONNX graph, and as an engine that is the reference for that graph."""

import io
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import torch

from ringsight.arrays import Size
from ringsight.runtime.engine import Device, allocate, new_stream
from ringsight_export.checkpoint import OPSET

Forward = Callable[[torch.Tensor], Sequence[torch.Tensor]]  # calls a module on a batch of images


class _Traced(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, forward: Forward) -> None:
        super().__init__()
        self.network, self._forward = module, forward

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._forward(images)[0]


def trace_to_onnx(
    module: torch.nn.Module, forward: Forward, size_px: Size, output_name: str, *, is_free: bool
) -> onnx.ModelProto:
    """Traces the first output of `forward`. The graph of a free one takes other sizes too."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _Traced(module, forward).eval(),
            (torch.zeros(1, 3, size_px[1], size_px[0]),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=[output_name],
            opset_version=OPSET,
            dynamic_axes={"images": {0: "batch", 2: "height", 3: "width"}} if is_free else None,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def label_outputs(logits: torch.Tensor, images: torch.Tensor) -> list[torch.Tensor]:
    """Computes in torch what `append_labels` adds to a graph. One logit is against a background."""
    if logits.shape[1] == 1:
        logits = torch.cat([-logits, logits], dim=1)
    enlarged = torch.nn.functional.interpolate(logits, images.shape[2:], mode="bilinear")
    # The mean, as a sum could overflow in half precision; only whether it is finite matters.
    return [enlarged.max(dim=1).indices, logits.mean().reshape(1, 1, 1, 1), logits]


class TorchEngine:
    def __init__(
        self,
        module: torch.nn.Module,
        forward: Forward,
        size_px: Size,
        device: Device,
        half: bool,
    ) -> None:
        """Moves the module to the device."""
        self.name = f"torch {torch.__version__} on {device}"
        self.device = device
        self.capturable = device == "cuda"
        self.stream = new_stream(device)
        dtype = np.float16 if half else np.float32
        module.to(device, torch.half if half else torch.float)
        self._infer = torch.no_grad()(forward)
        self.input = allocate(device, (1, 3, size_px[1], size_px[0]), dtype)
        self._input = torch.as_tensor(self.input, device=device)
        samples = self._infer(torch.zeros_like(self._input))
        self.outputs = [
            allocate(device, tuple(one.shape), dtype if one.is_floating_point() else np.uint8)
            for one in samples
        ]
        self._outputs = [torch.as_tensor(output, device=device) for output in self.outputs]
        if device == "cuda":
            torch.cuda.synchronize()
            self._stream = torch.cuda.ExternalStream(self.stream.ptr)  # type: ignore[no-untyped-call]
            # A CUDA graph keeps using the intermediates' addresses, so no one else may get them.
            self._pool = torch.cuda.MemPool()

    def _fill_outputs(self) -> None:
        for output, result in zip(self._outputs, self._infer(self._input), strict=True):
            output.copy_(result)

    def run(self) -> None:
        if self.device == "cpu":
            self._fill_outputs()
            return
        with torch.cuda.stream(self._stream), torch.cuda.use_mem_pool(self._pool):
            self._fill_outputs()
