"""The scenario keys `agent` and `agent_directory`: the user's own program, in place of a policy."""

import shlex
import shutil
from pathlib import Path

from hil.config.overrides import ScenarioFields
from hil.errors import InputError
from hil.scenario.schema import Bounds, Scenario
from hil.tasks.registry import AGENT_MEASURES, POLICY_MEASURES

_DEFAULT_EXPECTATIONS = {"agent_crashes": Bounds(max=0), "missed_take_offs": Bounds(max=0)}


def resolve_agent(scenario: Scenario, fields: ScenarioFields) -> Scenario:
    """Keep one of `policy` and `agent`, preferring an override, and make the agent's directory absolute."""
    is_agent_overridden = "agent" in fields.overridden_keys
    base_directory, error_context = fields.get_key_origin("agent")
    if scenario.agent is not None and scenario.policy is not None:
        if is_agent_overridden == ("policy" in fields.overridden_keys):
            raise InputError(f"{error_context}: takes the place of a policy. Give only one of the two")
        scenario = scenario.model_copy(update={"policy" if is_agent_overridden else "agent": None})
    if scenario.agent is None:
        return scenario.model_copy(update={"agent_directory": None})
    directory = base_directory
    if scenario.agent_directory and (not is_agent_overridden or "agent_directory" in fields.overridden_keys):
        directory = fields.get_key_origin("agent_directory")[0] / scenario.agent_directory
    directory = directory.resolve()
    _check_command(scenario.agent, directory, error_context)
    return scenario.model_copy(update={"agent_directory": str(directory)})


def adapt_expectations(expect: dict[str, Bounds], has_agent: bool) -> tuple[dict[str, Bounds], list[str]]:
    """Remove the bounds on measures that this kind of run lacks, and add an agent's default bounds.

    Returns:
        The bounds, and a note for each removed one that is not a default.
    """
    absent_measures = POLICY_MEASURES if has_agent else AGENT_MEASURES
    defaults = {**_DEFAULT_EXPECTATIONS, "non_finite_actions": Bounds(max=0)}
    notes = [
        f"not used: expect.{name}, which is measured only for {'a policy' if has_agent else 'an agent program'}"
        for name in absent_measures
        if name in expect and expect[name] != defaults.get(name)
    ]
    expect = {name: bounds for name, bounds in expect.items() if name not in absent_measures}
    if has_agent:
        for name, default in _DEFAULT_EXPECTATIONS.items():
            expect[name] = expect[name].fill_open_side(default) if name in expect else default
    return expect, notes


def _check_command(command: str, directory: Path, error_context: str) -> None:
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise InputError(f"{error_context}: cannot be split into arguments: {error}. Check its quotes") from None
    if not arguments or "\0" in command:
        raise InputError(f"{error_context}: should be a command, such as `python my_agent.py`")
    if not directory.is_dir():
        raise InputError(f"{error_context}: its working directory, {directory}, does not exist. Set agent_directory")
    program = arguments[0]
    if "/" in program and not shutil.which(directory / program):
        raise InputError(f"{error_context}: {directory / program} is not an executable file")
    if "/" not in program and not shutil.which(program):
        raise InputError(
            f"{error_context}: {program} is not on PATH. The command is given no shell, "
            "so start it with a program, as in `python my_agent.py` or `./my_agent`"
        )
