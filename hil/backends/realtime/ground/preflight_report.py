"""The report of a preflight, as stored in preflight.json."""

from typing import Literal

from pydantic import BaseModel, computed_field

from hil.backends.realtime.messages import Check, RunId

PREFLIGHT_FILE = "preflight.json"
FLEET_FILE = "fleet.yaml"


class VehicleReport(BaseModel):
    vehicle: int
    system_id: int
    url: str
    checks: list[Check]
    seconds: float
    """The duration of its checks."""
    finished: bool
    """False if a no-go of any vehicle ended the checks early."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["go", "no-go", "unfinished"]:
        if self.list_findings("no-go"):
            return "no-go"
        return "go" if self.finished else "unfinished"

    def list_findings(self, result: str) -> list[str]:
        return [f"{check.name}: {check.detail}" for check in self.checks if check.result == result]


class PreflightReport(BaseModel):
    backend: str
    shadow: bool
    run_id: RunId
    vehicles: list[VehicleReport]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["go", "no-go"]:
        return "go" if all(report.verdict == "go" for report in self.vehicles) else "no-go"

    def list_findings(self, result: str) -> list[str]:
        return [
            f"vehicle {report.vehicle}: {finding}"
            for report in self.vehicles
            for finding in report.list_findings(result)
        ]
