"""`hil train` and `hil distill`."""

import contextlib
import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli import options
from hil.cli.output import Json, ProgressDisplay, handle_errors, print_json, print_line, print_record
from hil.cli.sweep import print_sweep
from hil.errors import InputError, InvalidRunError
from hil.recording.result import EVALUATION_FILE

OutputDirectory = Annotated[
    Path | None, typer.Option(help="The directory for bundles and checkpoints. Default: runs/RECIPE.")
]
_REQUIRED_PACKAGES = ("torch", "onnx", "onnxscript", "sklearn", "tensorboard")


def train_policy(
    recipe: options.RecipeName,
    out: OutputDirectory = None,
    method: Annotated[str | None, typer.Option(help="Overrides the recipe's method, such as schednet or qmix.")] = None,
    as_json: Json = False,
) -> None:
    """Train from a recipe. The Transformer gives a silent policy and a teacher. The same command resumes it."""
    with open_training_context(as_json) as display:
        directory = hil.train(recipe, out, display.update_count, method=method)
    evaluation_path = directory / EVALUATION_FILE
    if not evaluation_path.exists():
        _print_bundle_path(directory, as_json)
    elif _is_rank_zero():
        print_record({"folder": str(directory), **json.loads(evaluation_path.read_text(encoding="utf-8"))}, as_json)


def distill_policy(
    recipe: options.RecipeName,
    out: OutputDirectory = None,
    teacher: Annotated[
        str | None, typer.Option(help="A policy. Default: student.expert, OUT/teacher or the shipped one.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="a,b", help="The team's bytes on air in one episode. Several give a curve.")
    ] = None,
    link: Annotated[
        str | None, typer.Option(help="Train on this link. Without --budget, its capacity is the budget.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Distil a teacher into a student with quantized tokens. The same command resumes it."""
    with open_training_context(as_json) as display:
        budgets = _parse_budgets(budget) if budget is not None else []
        if len(budgets) > 1:
            curve = hil.distill_curve(recipe, budgets, out, teacher, display.update_count, link=link)
        else:
            bundle = hil.distill(
                recipe, out, teacher, display.update_count, budget=next(iter(budgets), None), link=link
            )
    if len(budgets) <= 1:
        _print_bundle_path(bundle, as_json)
    elif _is_rank_zero():
        if as_json:
            print_json(curve)
        else:
            print_sweep(curve)


@contextlib.contextmanager
def open_training_context(as_json: bool) -> Iterator[ProgressDisplay]:
    with handle_errors(as_json), ProgressDisplay("starting") as display:
        if missing := [name for name in _REQUIRED_PACKAGES if not importlib.util.find_spec(name)]:
            raise InvalidRunError(f"training needs {', '.join(missing)}. In a clone, run: pip install '.[train]'")
        yield display


def _parse_budgets(text: str) -> list[float]:
    try:
        budgets = [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--budget: {text} should be numbers of bytes, separated by commas") from None
    if any(part.strip().startswith("0") and part.strip().isdigit() for part in text.split(",")[1:]):
        raise InputError(f"--budget: commas separate budgets. Write {text.replace(',', '')} if {text} is one number")
    return budgets


def _is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _print_bundle_path(bundle: Path, as_json: bool) -> None:
    if not _is_rank_zero():
        return
    if as_json:
        print_json({"bundle": str(bundle)})
    else:
        print_line(f"Bundle: {bundle}")
