"""One variant and seed of a reproduction, as a job for the process pool."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from hil.errors import InputError, InvalidRunError
from hil.training.algorithms.registry import make_trainer
from hil.training.distributed import DistributedContext
from hil.training.loop import read_metrics, run_training_loop
from hil.training.recipe import Recipe
from hil.training.reproductions.attention import TWO_LEVEL
from hil.training.reproductions.experiment import TrialResult
from hil.training.reproductions.fish import FISH
from hil.training.reproductions.qtran import DECOY, MATRIX
from hil.training.reproductions.schednet import SCHEDNET

EXPERIMENTS = {
    "qtran-matrix": MATRIX,
    "qtran-21": DECOY,
    "schednet": SCHEDNET,
    "two-level-attention": TWO_LEVEL,
    "fish": FISH,
}


@dataclass(frozen=True)
class Trial:
    experiment: str
    variant: str
    recipe: Recipe
    directory: Path
    timeout_s: float = 6 * 3600

    @property
    def result_path(self) -> Path:
        return self.directory / "finding.json"

    def __call__(self) -> None:
        trainer = make_trainer(self.recipe, Path(self.experiment), DistributedContext())
        run_training_loop(trainer, self.variant, self.directory, trainer.provenance, None)
        torch.manual_seed(self.recipe.seed)
        with torch.no_grad():
            trainer.finish_training()
            metrics, plot_data, _ = EXPERIMENTS[self.experiment].evaluate(trainer)
        metrics = {name: float(value) for name, value in metrics.items()}
        document = {"recipe": self.recipe.dump_provenance(), "metrics": metrics, "drawings": plot_data}
        partial_path = self.directory / "finding.partial"
        partial_path.write_text(json.dumps(document), encoding="utf-8")
        partial_path.replace(self.result_path)

    def handle_failure(self, error: InvalidRunError) -> None:
        raise InvalidRunError(f"{self.variant}, seed {self.recipe.seed}: {error}") from error

    def load_result(self) -> TrialResult | None:
        """Return the stored result, or None if the trial has not finished."""
        path = self.result_path
        if not path.exists():
            return None
        document = json.loads(path.read_text(encoding="utf-8"))
        if document["recipe"] != self.recipe.dump_provenance():
            raise InputError(f"{path}: was made with other settings. Name another `out=`")
        return TrialResult(document["metrics"], document["drawings"], read_metrics(self.directory))
