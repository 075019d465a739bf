"""A suite, resolved into its cases."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hil.config import compatibility, names
from hil.config.overrides import Overrides
from hil.config.run_config import RunConfig, load_run_config
from hil.errors import InputError
from hil.policy.reporting import MissingReportFieldError
from hil.scenario.loading import read_yaml
from hil.scenario.schema import Bounds
from hil.scenario.suite import MAX_CASES, Suite, Variant
from hil.scenario.timeline import Timeline
from hil.scenario.validation import validate_fields

MAX_GROUPS = 1000


@dataclass(frozen=True)
class CaseGroup:
    """One scenario, policy and link, which runs once for each of the suite's seeds."""

    scenario: str
    policy: str
    link: str
    run_config: RunConfig
    expect_mean: dict[str, Bounds]

    @property
    def name(self) -> str:
        return f"{self.scenario}/{self.policy}/{self.link}"


def load_suite(
    name: str | Path,
    policy: str | Path | None = None,
    agent: str | None = None,
    policy_arguments: Mapping[str, Any] | None = None,
) -> tuple[Suite, list[CaseGroup], list[int]]:
    """Load a suite, and resolve every combination of its scenarios, policies and links.

    Args:
        name: A built-in name or the path of a YAML file.
        policy: Overrides the policies of the suite and of its scenarios.
        agent: The command of a program that flies in place of all those policies.
        policy_arguments: Keyword arguments for a policy class. They replace the scenario's of the same names.

    Returns:
        The suite's settings, its groups, and the seeds that each group runs.
    """
    path = names.resolve_path(name, names.list_suites(), Path(), "suite")
    suite = validate_fields(Suite, {"name": path.stem, **read_yaml(path)}, path)
    seeds = list(range(suite.seeds) if isinstance(suite.seeds, int) else dict.fromkeys(suite.seeds))
    policies: list[str | None] = [str(policy)] if policy else [*suite.policies] or [None]
    if agent is not None and not policy:
        policies = [None]
    links: list[str | None] = [*suite.links] or [None]
    group_count = len(suite.scenarios) * len(policies) * len(links)
    if group_count > MAX_GROUPS or group_count * len(seeds) > MAX_CASES:
        raise InputError(f"{path}: is past the limits of {MAX_GROUPS:,} combinations and {MAX_CASES:,} runs. Split it")

    groups: dict[str, CaseGroup] = {}
    for (index, entry), policy_name, link in itertools.product(enumerate(suite.scenarios), policies, links):
        variant = Variant(scenario=entry) if isinstance(entry, str) else entry
        error_context = f"{path}: scenarios[{index + 1}]"
        variant_values = variant.set | ({"name": variant.name} if variant.name else {})
        overrides = [Overrides(variant_values, path.parent, error_context + ".set.{key}")]
        if link:
            overrides.append(Overrides({"link": link}, path.parent, f"{path}: links"))
        if agent is not None:
            overrides.append(Overrides({"agent": agent}))
        if policy_arguments:
            overrides.append(Overrides({"policy_arguments": policy_arguments}))
        if policy:
            overrides.append(Overrides({"policy": policy}))
        elif policy_name:
            overrides.append(Overrides({"policy": policy_name}, path.parent, f"{path}: policies"))
        scenario_path = names.resolve_path(variant.scenario, names.list_scenarios(), path.parent, error_context)
        group_policy = policy_name
        try:
            run_config = load_run_config(scenario_path, *overrides)
        except MissingReportFieldError:
            if path not in names.list_suites().values():
                raise
            # The user cannot edit a built-in suite, whose other scenarios can still test the policy.
            run_config = load_run_config(scenario_path, overrides[0])
            note = f"{run_config.scenario.name} flies its own policy, since {policy} cannot report to a ground station"
            run_config = replace(run_config, notes=[*run_config.notes, note])
            group_policy = None
        expect_mean = suite.expect_mean | variant.expect_mean
        compatibility.check_measures(
            expect_mean,
            run_config.briefing.task,
            f"{error_context}: expect_mean",
            run_config.has_agent,
            run_config.has_station,
        )
        group = CaseGroup(
            scenario=run_config.scenario.name,
            policy=group_policy or run_config.policy.name,
            link=link or Timeline(run_config.scenario).links[0].name,
            run_config=run_config,
            expect_mean=expect_mean,
        )
        if groups.setdefault(group.name, group) is not group:
            raise InputError(f"{error_context}: {group.name} appears twice. Give one of them its own name")
    return suite, list(groups.values()), seeds
