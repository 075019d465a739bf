"""Runs a trainer's iterations, and writes a checkpoint and the metrics after each."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from hil.errors import InvalidRunError
from hil.training import checkpoint
from hil.training.trainer import Metrics, Trainer

type Progress = Callable[[str, int, int], None]
"""Called with a status line, the number of finished iterations, and their total."""

CHECKPOINT_FILE = "checkpoint.npz"
_METRICS_FILE = "figures.jsonl"
_STATUS_FORMATS = {
    "score": "score {:.3f}",
    "bytes_on_air": "{:,.0f} B",
    "return": "return {:.2f}",
    "surprise": "{:.3f} nats",
}


def run_training_loop(
    trainer: Trainer, name: str, directory: Path, provenance: dict[str, Any], progress: Progress | None
) -> None:
    """Run the remaining iterations, resuming from the checkpoint in `directory` if there is one.

    Args:
        trainer: A newly constructed trainer.
        name: The training's name in status lines and errors.
        directory: Receives the checkpoint, the metrics file and TensorBoard's events, from the process of rank 0.
        provenance: What the training depends on. A checkpoint with another provenance is refused.
        progress: Called after each iteration.
    """
    distributed_context = trainer.distributed_context
    checkpoint_path = directory / CHECKPOINT_FILE
    arrays = distributed_context.run_on_rank_zero(
        lambda: checkpoint.read_checkpoint(checkpoint_path, provenance) if checkpoint_path.exists() else None
    )
    if arrays:
        checkpoint.restore_checkpoint(trainer, arrays)
    first_iteration = int(trainer.finished_iterations) + 1
    if first_iteration > trainer.iteration_count:
        return

    is_rank_zero = distributed_context.rank == 0
    with SummaryWriter(directory, purge_step=first_iteration) if is_rank_zero else contextlib.nullcontext() as writer:
        for iteration in range(first_iteration, trainer.iteration_count + 1):
            metrics = trainer.run_iteration()
            if not all(parameter.isfinite().all() for parameter in trainer.parameters()):
                raise InvalidRunError(
                    f"{name}: the weights are not finite after round {iteration}. Lower the recipe's learning rate"
                )
            if not writer:
                continue
            with (directory / _METRICS_FILE).open("a", encoding="utf-8") as file:
                # The newline comes first, so that a line truncated by a kill cannot corrupt this one.
                file.write("\n" + json.dumps({"round": iteration, **metrics}))
            checkpoint.save_checkpoint(trainer, provenance, checkpoint_path)
            for key, value in metrics.items():
                writer.add_scalar(key, value, iteration)
            writer.flush()
            if progress:
                progress(_format_status(name, metrics), iteration, trainer.iteration_count)


def read_metrics(directory: Path) -> list[Metrics]:
    """Return each finished iteration's metrics. A kill can truncate a line or repeat an iteration; the last wins."""
    path = directory / _METRICS_FILE
    if not path.exists():
        return []
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.endswith("}")]
    return list({record["round"]: record for record in records}.values())


def _format_status(name: str, metrics: Metrics) -> str:
    values = [template.format(metrics[key]) for key, template in _STATUS_FORMATS.items() if key in metrics]
    return f"{name}: {', '.join(values)}" if values else name
