"""Batches of training samples, stored as named columns."""

import torch
from torch import Tensor
from torch.nn import functional

type Batch = dict[str, Tensor]
"""Columns with one row for each sample. An optional column `weight` holds importance weights."""


def count_rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def compute_batch_mean(values: Tensor, batch: Batch) -> Tensor:
    """Return the mean of per-sample `values`, weighted by the column `weight` if `batch` has one."""
    if "weight" not in batch:
        return values.mean()
    return (values * batch["weight"]).sum() / batch["weight"].sum().clamp(min=1)


def stack_batches(batches: list[Batch]) -> Batch:
    """Stack each column along a new first axis."""
    return {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}


def concatenate_batches(batches: list[Batch]) -> Batch:
    """Concatenate the rows. Shorter axes are padded with zeros, so a smaller team gains masked neighbours."""
    batches = [batch for batch in batches if batch]
    if not batches:
        return {}
    return {name: _pad_and_concatenate([batch[name] for batch in batches]) for name in batches[0]}


def sample_batch(samples: Batch, size: int) -> Batch:
    """Draw `size` rows uniformly with replacement. Empty columns are returned as they are."""
    row_count = count_rows(samples)
    if not row_count:
        return dict(samples)
    rows = torch.randint(row_count, (size,), device=next(iter(samples.values())).device)
    return {name: column.index_select(0, rows) for name, column in samples.items()}


class ReplayBuffer:
    """A ring buffer of the newest `capacity` samples."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._added_count = 0
        self._columns: Batch = {}

    def add_batch(self, batch: Batch) -> None:
        if not self._columns:
            self._columns = {
                name: column.new_empty(self._capacity, *column.shape[1:]) for name, column in batch.items()
            }
        row_count = count_rows(batch)
        rows = torch.arange(self._added_count, self._added_count + row_count) % self._capacity
        for name, column in batch.items():
            self._columns[name][rows] = column
        self._added_count += row_count

    def sample_batch(self, size: int) -> Batch:
        return sample_batch({name: column[: self._added_count] for name, column in self._columns.items()}, size)


def _pad_and_concatenate(columns: list[Tensor]) -> Tensor:
    row_shapes = {column.shape[1:] for column in columns}
    if len(row_shapes) > 1:
        row_shape = [max(sizes) for sizes in zip(*row_shapes, strict=True)]
        columns = [_pad_rows(column, row_shape) for column in columns]
    return torch.cat(columns)


def _pad_rows(column: Tensor, row_shape: list[int]) -> Tensor:
    padding: list[int] = []
    for padded_size, size in zip(row_shape, column.shape[1:], strict=True):
        padding = [0, padded_size - size, *padding]  # `pad` lists the last axis first.
    return functional.pad(column, padding)
