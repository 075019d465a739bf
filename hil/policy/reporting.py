"""Whether a policy can report to a scenario's ground station."""

from hil.errors import InputError
from hil.policy.interface import Terms
from hil.scenario.schema import Scenario


class MissingReportFieldError(InputError):
    """The scenario has a ground station, and the policy's tokens carry no report."""


def check_report_field(scenario: Scenario, terms: Terms, policy_name: str, source: object = "scenario") -> None:
    """Raise `MissingReportFieldError` unless `terms` suits `scenario`. `source` is the prefix of its message."""
    if scenario.ground_station and terms.report_field is None:
        raise MissingReportFieldError(
            f"{source}: ground_station: the tokens of {policy_name} have no report_field, so no finding could count. "
            "Use `policy: scripted`, give your policy's terms a report_field, or set `ground_station: null`"
        )
