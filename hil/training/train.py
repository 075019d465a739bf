"""`hil train` and `hil distill`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hil.config import names
from hil.errors import InputError
from hil.experiments.sweep import sweep
from hil.policy.manifest import MANIFEST
from hil.recording.directory import create_output_directory
from hil.scenario.validation import validate_fields
from hil.training.algorithms.dagger_ppo import Experts
from hil.training.algorithms.registry import train_method
from hil.training.budget import compute_link_budget
from hil.training.distillation import PLANNER, DistillationPipeline
from hil.training.loop import Progress
from hil.training.networks.actor import make_actor
from hil.training.output import get_output_directory
from hil.training.recipe import Stage, load_recipe

MAX_BUDGETS = 32


def train(
    recipe: str | Path, out: str | Path | None = None, progress: Progress | None = None, *, method: str | None = None
) -> Path:
    """Train a recipe, resuming from any checkpoint in `out`.

    The Transformer on a scenario writes the bundle `out/silent`, and then `out/teacher`, which imitates the former in
    episodes without communication. Any other recipe writes `out/METHOD`.

    Args:
        recipe: A built-in name or the path of a recipe file.
        out: The output directory. By default it is `runs/` and the recipe's name.
        progress: Called with a status line, the number of finished iterations, and their total.
        method: Replaces the recipe's `method`.

    Returns:
        The directory of the last bundle, or of `evaluation.json` for a recipe with an `environment`.
    """
    settings, recipe_path = load_recipe(recipe, method)
    output_directory = get_output_directory(recipe, out)
    if not settings.has_stages:
        return train_method(settings, recipe_path, output_directory, progress)
    pipeline = DistillationPipeline(settings, recipe_path, output_directory, progress)
    comm_expert = pipeline.create_teacher_expert()
    no_comm_expert = pipeline.find_recipe_expert(settings.silent_expert, "silent_expert")
    with pipeline.distributed_context.join_process_group():
        silent_bundle = pipeline.train_stage("silent", settings.silent, Experts(no_comm_expert, no_comm_expert))
        silent_policy = pipeline.find_expert(silent_bundle, Path(), "`out=`")
        return pipeline.train_stage("teacher", settings.teacher, Experts(comm_expert, silent_policy))


def distill(
    recipe: str | Path,
    out: str | Path | None = None,
    teacher: str | Path | None = None,
    progress: Progress | None = None,
    *,
    budget: float | None = None,
    link: str | Path | None = None,
) -> Path:
    """Distil a teacher into the bundle `out/student`, and return that directory.

    Args:
        recipe: A built-in name or the path of a recipe file.
        out: The output directory. By default it is `runs/` and the recipe's name.
        teacher: Any policy. By default it is the recipe's `student.expert`, else `out/teacher`, else the shipped one.
        progress: Called with a status line, the number of finished iterations, and their total.
        budget: The team's mean bytes on air in one episode. It replaces the recipe's `student.budget_bytes`.
        link: The link to train on. Without `budget`, the budget is half of what this link can carry.
    """
    pipeline = DistillationPipeline(*load_recipe(recipe), get_output_directory(recipe, out), progress)
    stage = _build_student_stage(pipeline, budget, link)
    experts = _find_student_experts(pipeline, teacher)
    with pipeline.distributed_context.join_process_group():
        return pipeline.train_stage("student", stage, experts)


def distill_curve(
    recipe: str | Path,
    budgets: Sequence[float],
    out: str | Path | None = None,
    teacher: str | Path | None = None,
    progress: Progress | None = None,
    *,
    link: str | Path | None = None,
    seeds: int = 1000,
) -> dict[str, Any]:
    """Distil `out/student-BUDGET` for each budget, and sweep the students, their teacher and the silent policy.

    Args:
        recipe: A built-in name or the path of a recipe file.
        budgets: From 1 to 32 values of the team's mean bytes on air in one episode.
        out: As in `distill`.
        teacher: As in `distill`.
        progress: As in `distill`.
        link: The link to train and sweep on, in place of the scenario's.
        seeds: The number of episodes of each policy in the sweep.

    Returns:
        The sweep's summary.
    """
    pipeline = DistillationPipeline(*load_recipe(recipe), get_output_directory(recipe, out), progress)
    if not 1 <= len(budgets) <= MAX_BUDGETS:
        raise InputError(f"`budgets=`: give from 1 to {MAX_BUDGETS} budgets, not {len(budgets)}")
    stages = {f"student-{budget:g}": _build_student_stage(pipeline, budget, link) for budget in sorted(budgets)}
    experts = _find_student_experts(pipeline, teacher)
    with pipeline.distributed_context.join_process_group():
        students = [str(pipeline.train_stage(name, stage, experts)) for name, stage in stages.items()]
        summary: dict[str, Any] = pipeline.distributed_context.run_on_rank_zero(
            lambda: sweep(
                pipeline.scenario_path,
                policies=[name for name in (experts.no_comm.name, *students, experts.comm.name) if name],
                links=[link] if link else [],
                seeds=seeds,
                out=create_output_directory(None, "curve", pipeline.output_directory),
                progress=progress,
            )
        )
    return summary


def _build_student_stage(pipeline: DistillationPipeline, budget: float | None, link: str | Path | None) -> Stage:
    recipe = pipeline.recipe
    fields = recipe.student.model_dump()
    if link is not None:
        token_bytes = make_actor(pipeline.briefing.task, recipe, recipe.student).bundle_spec.terms.token.size
        fields["budget_bytes"] = compute_link_budget(link, pipeline.briefing.scenario, token_bytes, recipe.decision_s)
        fields["link"] = str(link if link in names.list_links() else Path(link).resolve())
    if budget is not None:
        fields["budget_bytes"] = float(budget)
    return validate_fields(Stage, fields, "`budget=`")


def _find_student_experts(pipeline: DistillationPipeline, teacher: str | Path | None) -> Experts:
    recipe = pipeline.recipe
    if teacher or not recipe.student.expert:
        teacher = teacher or _find_stage_bundle(pipeline, "teacher") or "teacher"
        comm_expert = pipeline.find_expert(teacher, Path(), "`teacher=`")
    elif recipe.student.expert == PLANNER:
        comm_expert = pipeline.create_teacher_expert()
    else:
        comm_expert = pipeline.find_recipe_expert(recipe.student.expert, "student.expert")
    if silent_bundle := _find_stage_bundle(pipeline, "silent"):
        no_comm_expert = pipeline.find_expert(silent_bundle, Path(), f"{pipeline.recipe_path}: silent_expert")
    else:
        no_comm_expert = pipeline.find_recipe_expert(recipe.silent_expert, "silent_expert")
    return Experts(comm_expert, no_comm_expert)


def _find_stage_bundle(pipeline: DistillationPipeline, stage_name: str) -> str | Path | None:
    """Return the stage's bundle in the output directory, else the name of the shipped one, else None."""
    directory = pipeline.output_directory / stage_name
    if (directory / MANIFEST).exists():
        return directory
    return stage_name if stage_name in names.list_bundles(pipeline.briefing.task.name) else None
