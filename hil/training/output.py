"""The checkpoint and export directories of one training run. Another run's files are never overwritten."""

from pathlib import Path
from typing import Any

from torch import nn

from hil.policy.manifest import MANIFEST, BundleSpec, read_manifest
from hil.recording.directory import claim_directory
from hil.tasks.spec import Task
from hil.training.export import write_bundle
from hil.training.loop import CHECKPOINT_FILE


class TrainingOutput:
    def __init__(self, directory: Path, name: str, provenance: dict[str, Any]) -> None:
        self.export_directory = directory / name
        self.checkpoint_directory = directory / "training" / name
        self.provenance = provenance

    def has_finished_bundle(self) -> bool:
        """Return whether the export directory holds a bundle with this provenance.

        If not, the directory must be empty, unless a checkpoint shows that it belongs to this run.
        """
        is_bundle = (self.export_directory / MANIFEST).exists()
        if is_bundle and read_manifest(self.export_directory).made_by.items() >= self.provenance.items():
            return True
        if is_bundle or not (self.checkpoint_directory / CHECKPOINT_FILE).exists():
            claim_directory(self.export_directory)
        return False

    def export_bundle(self, module: nn.Module, task: Task, bundle_spec: BundleSpec) -> None:
        for graph in self.export_directory.glob("*.onnx"):  # Left by an interrupted export.
            graph.unlink()
        write_bundle(module.cpu().eval(), task, bundle_spec, self.export_directory, self.provenance)


def get_output_directory(recipe: str | Path, out: str | Path | None) -> Path:
    return Path(out or Path("runs") / Path(recipe).stem)
