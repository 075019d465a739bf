"""A user's own task, named as `file.py:NAME`. Loading one executes the file."""

import functools
import hashlib
import re
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any

from hil.errors import InputError, wrap_user_errors
from hil.scenario.loading import read_bytes
from hil.scenario.validation import suggest_choice
from hil.tasks.spec import Task

TASK_FILE_PATTERN = re.compile(r"(.+\.py)(?::(\w*))?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class FileTask(Task):
    """The task `variable_name` of the file at `path`, whose content is `source`."""

    path: Path
    variable_name: str
    source: bytes = field(repr=False)

    @property
    def reference(self) -> str:
        return f"{self.path}:{self.variable_name}"

    @property
    def sha256(self) -> dict[str, str]:
        return {"task file": hashlib.sha256(self.source).hexdigest()}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the source, so that a worker runs the same code although the file is edited or on another computer.

        Unpickling registers the module, so it must precede the module's other objects, as it does in a `Briefing`.
        """
        return _create_task, (self.path, self.variable_name, self.source)


def load_task_file(path: Path, variable_name: str) -> FileTask:
    """Execute the file at the absolute `path`, and return the `Task` in its variable `variable_name`."""
    return _create_task(path, variable_name, read_bytes(path))


@functools.cache
def _create_task(path: Path, variable_name: str, source: bytes) -> FileTask:
    module = _execute_module(path, source)
    tasks = {name: value for name, value in vars(module).items() if isinstance(value, Task)}
    if variable_name not in tasks:
        hint = suggest_choice(variable_name, list(tasks)) if tasks else "Define one with hil.Task"
        raise InputError(f"{path}: has no Task called {variable_name}. {hint}")
    values = {task_field.name: getattr(tasks[variable_name], task_field.name) for task_field in fields(Task)}
    for key in ("world", "knowledge"):
        # An installable task names its classes by its own module, which is not importable here.
        if isinstance(values[key], str) and values[key].startswith(f"{path.stem}:"):
            with wrap_user_errors(path):
                values[key] = getattr(module, values[key].partition(":")[2])
    return FileTask(**values, path=path, variable_name=variable_name, source=source)


@functools.cache
def _execute_module(path: Path, source: bytes) -> ModuleType:
    """Execute `source` as a module whose name is the same in every process, so that its classes can be pickled."""
    module = ModuleType(f"hil_task_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with wrap_user_errors(path):
        exec(compile(source, path, "exec"), vars(module))
    return module
