"""Data-parallel training under torchrun. The processes average their gradients, so their weights stay equal."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed


class DistributedContext:
    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        self.device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")

    @contextlib.contextmanager
    def join_process_group(self) -> Iterator[None]:
        if self.world_size == 1:
            yield
            return
        distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor, in place, with its mean over all ranks."""
        if self.world_size > 1:
            parts = list(tensors)
            flattened = torch.cat([part.flatten() for part in parts])
            distributed.all_reduce(flattened)
            for part, total in zip(parts, torch.split(flattened, [part.numel() for part in parts]), strict=True):
                part.copy_(total.view_as(part) / self.world_size)

    def average_scalar(self, value: float) -> float:
        tensor = torch.tensor([value], device=self.device)
        self.average_tensors([tensor])
        return tensor.item()

    def run_on_rank_zero(self, function: Callable[[], Any]) -> Any:
        """Call `function` on rank 0, which alone accesses the output directory, and broadcast its result.

        If it raises, torchrun terminates the other ranks.
        """
        values = [function() if self.rank == 0 else None]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, device=self.device)
        return values[0]
