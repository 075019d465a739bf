"""Trains the stages of the Transformer's recipe (silent, teacher, student), and exports each as a bundle."""

from functools import partial
from pathlib import Path

from hil.config import names
from hil.config.policies import find_policy
from hil.config.run_config import load_briefing
from hil.errors import InputError
from hil.scenario.validation import suggest_choice
from hil.training.algorithms.dagger_ppo import DaggerPpoTrainer, Expert, Experts
from hil.training.budget import calibrate_threshold
from hil.training.curriculum import Curriculum
from hil.training.distributed import DistributedContext
from hil.training.loop import Progress, run_training_loop
from hil.training.output import TrainingOutput
from hil.training.planner import Planner
from hil.training.recipe import Recipe, Stage, dump_scenario_provenance

PLANNER = "planner"


class DistillationPipeline:
    """Resolves a recipe's scenario and experts, and trains its stages.

    Args:
        recipe: A recipe of the Transformer on a scenario.
        recipe_path: Its file. Relative paths in the recipe start from that file's directory.
        output_directory: Receives each stage's checkpoints and bundle.
        progress: Called after each iteration, in the process of rank 0.
    """

    def __init__(self, recipe: Recipe, recipe_path: Path, output_directory: Path, progress: Progress | None) -> None:
        if not recipe.has_stages:
            raise InputError(f"{recipe_path}: only the transformer on a scenario is distilled. Use hil train alone")
        assert recipe.scenario
        self.recipe = recipe
        self.recipe_path = recipe_path
        self.output_directory = output_directory
        self.distributed_context = DistributedContext()
        self.scenario_path = names.resolve_path(
            recipe.scenario, names.list_scenarios(), recipe_path.parent, f"{recipe_path}: scenario"
        )
        self.briefing = load_briefing(self.scenario_path)
        self._progress = progress if self.distributed_context.rank == 0 else None

    def find_expert(self, name: str | Path, base_directory: Path, error_context: str) -> Expert:
        """Resolve a policy's name or path, and check that its decision period is the recipe's."""
        # The scenario's arguments are for its own policy, not for the expert.
        source = find_policy(str(name), self.briefing.with_policy_arguments({}), base_directory, error_context)
        if source.terms.action != "goal":
            raise InputError(
                f"{error_context}: {name} has {source.terms.action} actions. Name an expert with goal actions"
            )
        if source.terms.decision_s != self.recipe.decision_s:
            raise InputError(
                f"{error_context}: {name} decides every {source.terms.decision_s:g} s, but the recipe's decision_s is "
                f"{self.recipe.decision_s:g}. Set decision_s to {source.terms.decision_s:g}"
            )
        return Expert(source.name, source.create_policy, source.sha256 or source.name)

    def find_recipe_expert(self, name: str, key: str) -> Expert:
        """Resolve the policy that the recipe names under `key`."""
        return self.find_expert(name, self.recipe_path.parent, f"{self.recipe_path}: {key}")

    def create_teacher_expert(self) -> Expert:
        """Return the recipe's `expert`: a policy, or a planner with the given settings."""
        settings = self.recipe.expert
        if isinstance(settings, str):
            return self.find_recipe_expert(settings, "expert")
        task = self.briefing.task
        error_context = f"{self.recipe_path}: expert"
        if not task.gives_notices:
            raise InputError(f"{error_context}: {task.name} gives no notices, which a planner needs. Name a policy")
        for key, valid_names in (("duty", task.candidates), ("progress", task.columns)):
            name = getattr(settings, key)
            if name and name not in valid_names:
                raise InputError(
                    f"{error_context}.{key}: {task.name} has no {name}. {suggest_choice(name, list(valid_names))}"
                )
        return Expert(None, partial(Planner, settings=settings, decision_s=self.recipe.decision_s), PLANNER)

    def train_stage(self, name: str, stage: Stage, experts: Experts) -> Path:
        """Train one stage and return its bundle's directory. It resumes a checkpoint, and keeps a finished bundle."""
        provenance = {
            "recipe": self.recipe.dump_provenance(),
            "stage": stage.model_dump(),
            "scenario": dump_scenario_provenance(self.briefing.scenario),
            "learned_from": [experts.comm.identity, experts.no_comm.identity],
        }
        output = TrainingOutput(self.output_directory, name, provenance)
        curriculum = Curriculum(self.briefing, self.recipe.variety, stage, self.recipe_path.parent)
        if self.distributed_context.run_on_rank_zero(output.has_finished_bundle):
            return output.export_directory
        trainer = DaggerPpoTrainer(self.recipe, stage, curriculum, experts, self.distributed_context)
        run_training_loop(trainer, name, output.checkpoint_directory, provenance, self._progress)

        def export_actor() -> None:
            actor = trainer.actor.cpu().eval()
            if self._progress:
                self._progress(f"{name}: exporting", stage.rounds, stage.rounds)
            if stage.budget_bytes:
                calibrate_threshold(actor, curriculum.briefing, stage.budget_bytes, stage.episodes // 2)
            output.export_bundle(actor, actor.task, actor.bundle_spec)

        self.distributed_context.run_on_rank_zero(export_actor)
        return output.export_directory
