"""The operator's consent, which is required before a vehicle is armed or reconfigured."""

from collections.abc import Callable
from dataclasses import dataclass

from hil.config.fleets import FleetFile
from hil.errors import InputError


@dataclass(frozen=True)
class Consent:
    props_off: bool = False
    """For `bench`: no vehicle of the fleet has propellers on."""
    real_flight: bool = False
    """For `field`: arm real aircraft."""
    upload_fence: bool = False
    """For `field`: replace each autopilot's fence for this flight."""
    set_parameters: bool = False
    """Set unsafe failsafe parameters for this flight."""
    ask: Callable[[str], bool] | None = None
    """Prompts the operator with a question, if `props_off`, `real_flight` or `upload_fence` is required and False."""


def require_consent(consent: Consent, fleet_file: FleetFile, backend: str, shadow: bool) -> None:
    """Raise InputError unless `consent` covers a run of `fleet_file` on `backend`. Shadow mode needs none."""
    is_simulated = [bool(vehicle_config.simulated) for vehicle_config in fleet_file.fleet.vehicles]
    if shadow:
        if backend != "field" or any(is_simulated):
            raise InputError(
                "`shadow=`: needs `backend='field'`, and a pilot for every vehicle. Remove any simulated one"
            )
        return
    requirements = {
        "props_off": (
            backend == "bench" and not all(is_simulated),
            "Are the propellers off every vehicle? HIL mode does not lock the motors.",
        ),
        "real_flight": (backend == "field", "Arm real aircraft, and fly them?"),
        "upload_fence": (backend == "field", "Replace each autopilot's fence with the scenario's, for this flight?"),
    }
    for name, (is_required, question) in requirements.items():
        if is_required and not (getattr(consent, name) or (consent.ask and consent.ask(question))):
            raise InputError(f"`{name}=`: {backend} needs it. {question} If so, add it")
