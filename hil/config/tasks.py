"""Finding a task by name or path."""

from pathlib import Path

from hil.config import names
from hil.errors import InputError
from hil.scenario.validation import suggest_choice
from hil.tasks.registry import BUILT_IN_TASKS, load_tasks
from hil.tasks.spec import Task
from hil.tasks.task_file import TASK_FILE_PATTERN, load_task_file


def find_task(name: str, base_directory: Path, error_context: str) -> Task:
    """Return the task that the user names. This executes a task file, so never pass a run directory's `name`.

    Args:
        name: A built-in or installed task's name, or `FILE.py:NAME`.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of error messages.
    """
    match = TASK_FILE_PATTERN.fullmatch(name)
    if not match:
        return get_installed_task(name, error_context)
    if not match[2]:
        raise InputError(f"{error_context}: {name} names no task. Write {match[1]}:NAME")
    task = load_task_file(names.resolve_path(match[1], {}, base_directory, error_context).resolve(), match[2])
    if task.name in BUILT_IN_TASKS:
        raise InputError(f"{error_context}: {name} has the name of the built-in task {task.name}. Give it another")
    return task


def get_installed_task(name: str, error_context: str) -> Task:
    """Return a built-in or installed task. A task file is refused, and not executed."""
    if TASK_FILE_PATTERN.fullmatch(name):
        raise InputError(
            f"{error_context}: {name} is a Python file, and code that a run directory names is never executed. "
            "Name the task with `task=`"
        )
    tasks = load_tasks()
    if name not in tasks:
        raise InputError(f"{error_context}: {name} is unknown. {suggest_choice(name, list(tasks))}")
    return tasks[name]
