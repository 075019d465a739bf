"""The protocol between the ground station and an agent. Every request is idempotent, and returns an AgentStatus."""

from enum import IntEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from firmware_bridge.mavlink.modes import Mode

STOPPING_TIME_S = 3.0
"""A vehicle whose setpoints stop, or that is told to hold, is assumed to stop within this time at its last velocity."""

StopAction = Literal["hold", "return", "land"]
RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
StateVector = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
"""Position in m and velocity in m/s, each as north, east and up in the run's frame."""


class SessionStep(IntEnum):
    """The steps of a session. An agent runs each only once the ground allows it, and none after a no-go."""

    NONE = 0
    QUICK_CHECKS = 1
    """Checks that need neither the compiler nor a settled estimator."""
    EXTENDED_CHECKS = 2
    """Checks that wait for the autopilot, or need the policy."""
    CONFIGURE = 3
    """The first step that changes the autopilot: its parameters and fence."""
    FLY = 4
    CLEANUP = 5


class Check(BaseModel):
    name: str
    result: Literal["go", "warning", "no-go"]
    detail: str


def make_check(name: str, passed: bool, detail: str, fix: str = "") -> Check:
    """Create a `go` or `no-go` check. `fix` is appended to `detail` if the check failed."""
    if not passed and fix:
        detail = f"{detail}. {fix}"
    return Check(name=name, result="go" if passed else "no-go", detail=detail)


class PeerState(BaseModel):
    """A vehicle's state, for its teammates' virtual sensors and safety filters. Their policies never receive it."""

    vehicle: int
    at_s: FiniteFloat
    """Time since the start of the flight."""
    state: StateVector
    absent: bool
    """Whether it no longer takes part in the task."""
    parked: bool
    """Whether its horizontal motion has ended, so that the others may descend."""


class OpenRequest(BaseModel):
    kind: Literal["open"] = "open"
    run_id: RunId
    vehicle: int
    fleet: dict[str, Any]
    """The ground's fleet file. An agent takes its settings, but opens only the devices of its own."""
    backend: Literal["bench", "field"]
    shadow: bool
    may_set_parameters: bool
    scenario: dict[str, Any] | None
    fingerprint: dict[str, str]
    proxy: tuple[int, str, str | None, str | None] | None
    """Port, topic run id, username and password of the run's own proxy, if tokens cross it."""


class SyncRequest(BaseModel):
    kind: Literal["sync"] = "sync"
    run_id: RunId
    allowed_step: SessionStep
    start_at_s: FiniteFloat | None = None
    """On the agent's own monotonic clock."""
    teammates: list[PeerState] = []
    recall: bool = False


class StopRequest(BaseModel):
    kind: Literal["stop"] = "stop"
    action: StopAction


class LocateRequest(BaseModel):
    """Requests the Location that the ground needs before it sends `action` to several vehicles."""

    kind: Literal["locate"] = "locate"
    action: StopAction
    hold: bool
    """Whether to hold first. A vehicle that is already in the mode of `action` stays in it."""


class Location(BaseModel):
    """An autopilot's state. Heights are above the mean height of the fleet's pads."""

    armed: bool
    mode: Mode
    position_deg: tuple[FiniteFloat, FiniteFloat]
    """Latitude and longitude."""
    velocity_mps: tuple[FiniteFloat, FiniteFloat]
    """North and east."""
    height_m: FiniteFloat
    home_deg: tuple[FiniteFloat, FiniteFloat]
    return_height_m: FiniteFloat
    """RTL_RETURN_ALT."""


class RestoreRequest(BaseModel):
    kind: Literal["restore"] = "restore"


class FetchRequest(BaseModel):
    kind: Literal["fetch"] = "fetch"
    run_id: RunId
    suffix: Literal[".jsonl", ".ulg"]
    offset: int = Field(ge=0)


AutopilotRequest = StopRequest | LocateRequest | RestoreRequest
Request = OpenRequest | SyncRequest | AutopilotRequest | FetchRequest
REQUEST_ADAPTER: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


class AgentStatus(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    clock_s: float = 0.0
    completed_step: SessionStep = SessionStep.NONE
    checks: list[Check] = []
    check_duration_s: float = 0.0
    firmware: str = ""
    position_m: tuple[float, float] | None = None
    started: bool = False
    peer_state: PeerState | None = None
    is_settled: bool = False
    """Whether the vehicle has landed, or the agent has released control."""
    error: str = ""
    """Why the request was rejected, or the run is invalid. Empty if there is no error."""
    answer: str = ""
    location: Location | None = None
    data: bytes = b""
