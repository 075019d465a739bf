"""Finding a policy by name or path."""

import hashlib
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hil.config import names
from hil.errors import InputError
from hil.link.codec import TokenFormat
from hil.policy.interface import Policy, Terms
from hil.policy.manifest import MANIFEST, MAX_GRAPH_BYTES, read_manifest
from hil.policy.python_file import PythonPolicy, instantiate_policy, load_policy_class
from hil.policy.scripted import list_scripts
from hil.scenario.loading import read_bytes
from hil.tasks.spec import Briefing, Task

_PYTHON_CLASS_PATTERN = re.compile(r"(.+\.py)(?::(\w*))?", re.IGNORECASE)


@dataclass(frozen=True)
class PolicySource:
    """A picklable reference to a validated policy. Each process creates its own instance from it."""

    name: str
    """A built-in name, or an absolute path."""
    terms: Terms
    sha256: dict[str, str]
    directory: Path | None = None
    is_built_in_script: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments of its constructor."""

    def create_policy(self, briefing: Briefing) -> Policy:
        if self == AGENT_SOURCE:
            raise InputError("agent: only a run, a suite or a sweep can start an agent program. Name a policy")
        if self.directory is not None:
            from hil.policy.bundle import load_bundle

            return load_bundle(self.directory, briefing.task)
        return _create_class_policy(self.name, self.sha256, briefing, self.arguments)


AGENT_SOURCE = PolicySource("agent", Terms(TokenFormat(())), {})
"""Stands for the user's own agent program, which has no token format."""


def list_policy_names(task: Task) -> list[str]:
    return [*names.list_bundles(task.name), *_list_task_scripts(task)]


def find_policy(name: str, briefing: Briefing, base_directory: Path, error_context: str) -> PolicySource:
    """Locate a policy, and check that it was made for the briefing's task.

    Args:
        name: A script's or a shipped bundle's name, a bundle directory, or `FILE.py:Class`.
        briefing: The resolved scenario, whose `policy_arguments` are passed to a class.
        base_directory: The directory that a relative path starts from.
        error_context: The prefix of error messages.
    """
    task = briefing.task
    arguments = briefing.scenario.policy_arguments
    scripts = _list_task_scripts(task)
    bundles = names.list_bundles(task.name)
    if name in scripts:
        is_built_in = getattr(scripts[name], "__module__", "").startswith("hil.policy.scripted.")
        terms = _create_class_policy(name, {}, briefing, arguments).terms
        return PolicySource(name, terms, {}, is_built_in_script=is_built_in, arguments=arguments)
    if match := _PYTHON_CLASS_PATTERN.fullmatch(name):
        if not match[2]:
            raise InputError(f"{error_context}: {name} names no class. Write {match[1]}:Class")
        path = names.resolve_path(match[1], {}, base_directory, error_context).resolve()
        name = f"{path}:{match[2]}"
        sha256 = {path.name: hashlib.sha256(read_bytes(path, MAX_GRAPH_BYTES)).hexdigest()}
        terms = _create_class_policy(name, sha256, briefing, arguments).terms
        return PolicySource(name, terms, sha256, arguments=arguments)
    path = names.resolve_path(name, bundles, base_directory, error_context, other_names=tuple(scripts)).resolve()
    directory = path.parent if path.name == MANIFEST else path
    manifest = read_manifest(directory)
    if arguments:
        raise InputError(f"{error_context}: {name} is a bundle, which takes no policy_arguments. Leave them out")
    if (manifest.task, manifest.task_version) != (task.name, task.version):
        raise InputError(
            f"{error_context}: {name} was made for {manifest.task} version {manifest.task_version}, "
            f"not {task.name} version {task.version}. Choose another, or train it again"
        )
    return PolicySource(name if name in bundles else str(directory), manifest.terms, manifest.sha256, directory)


def _list_task_scripts(task: Task) -> dict[str, Any]:
    return {**list_scripts(task.name), **task.scripts}


def _create_class_policy(name: str, sha256: dict[str, str], briefing: Briefing, arguments: Mapping[str, Any]) -> Policy:
    """Create the script, or the class of a file, that `name` refers to."""
    briefing = briefing.for_agents()
    if match := _PYTHON_CLASS_PATTERN.fullmatch(name):
        path = Path(match[1])
        return PythonPolicy(load_policy_class(path, sha256[path.name], match[2]), path, briefing, arguments)
    script = _list_task_scripts(briefing.task)[name]
    if name in briefing.task.scripts:
        module_path = getattr(inspect.getmodule(script), "__file__", name)
        return PythonPolicy(script, module_path, briefing, arguments)
    policy: Policy = instantiate_policy(script, name, briefing, arguments)
    return policy
