"""The device, the precision and the distributed processes of a run."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed as distributed

from ringsight.errors import RingsightError
from ringsight.runtime.engine import cpu_has_bfloat16
from ringsight_training.errors import TrainingError

_T = TypeVar("_T")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the convolutions
    rank: int = 0
    processes: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the first process, which alone reports and writes files."""
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def all_sum(self, values: torch.Tensor) -> torch.Tensor:
        """Sums a tensor over all processes."""
        values = values.to(self.device)
        if self.processes > 1:
            distributed.all_reduce(values)
        return values.cpu()

    def from_main(self, make: Callable[[], _T]) -> _T:
        """Calls `make` in the main process, and shares its result or error with all others."""
        box: list[Any] = [None]
        if self.is_main:
            try:
                box = [make()]
            except RingsightError as error:
                box = [error]
        if self.processes > 1:
            distributed.broadcast_object_list(box)
        if isinstance(box[0], RingsightError):
            raise box[0]
        result: _T = box[0]
        return result

    def __str__(self) -> str:
        prefix = f"{self.processes} processes on " if self.processes > 1 else ""
        return f"{prefix}{self.device.type} in {str(self.dtype).removeprefix('torch.')}"


def choose_hardware(device: str, mixed_precision: bool) -> Hardware:
    """Chooses this process's device, which is auto, cpu or cuda, and its precision."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        if local_rank >= torch.cuda.device_count():
            raise TrainingError(
                f"torch finds {torch.cuda.device_count()} GPUs and needs {local_rank + 1}; start "
                "one process a GPU, or pass --device cpu"
            )
        chosen = torch.device("cuda", local_rank)
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
        half = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
    else:
        chosen = torch.device("cpu")
        half = torch.bfloat16 if cpu_has_bfloat16() else torch.float32
        _keep_freed_memory()
    return Hardware(chosen, half if mixed_precision else torch.float32)


@contextmanager
def process_group(hardware: Hardware) -> Iterator[Hardware]:
    """Joins the other processes, if torchrun started this one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield hardware
        return
    distributed.init_process_group("nccl" if hardware.device.type == "cuda" else "gloo")
    try:
        yield replace(hardware, rank=distributed.get_rank(), processes=distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _keep_freed_memory() -> None:
    """Stops glibc from returning freed tensors to the kernel: page faults cost 25% of a step."""
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
