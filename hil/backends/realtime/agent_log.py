"""One agent's log: a JSON line for each tick, so that a killed agent loses nothing that it has written."""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from hil.backends.phases import Phase
from hil.backends.realtime.messages import StateVector
from hil.errors import InputError
from hil.recording.result import ULOG_DIRECTORY

AGENT_LOGS_DIRECTORY = "agents"
_MAX_LINE_BYTES = 4_000_000
_STORED_KEYS = {
    "interventions": "guard",
    "low_battery_return": "retired",
    "release_reason": "why_released",
    "arrivals": "heard",
    "error": "problem",
}


def get_agent_log_path(directory: Path, run_id: str, vehicle: int, suffix: str = ".jsonl") -> Path:
    return directory / run_id / f"vehicle-{vehicle + 1}{suffix}"


def gather_ulogs(run_directory: Path, run_id: str) -> None:
    """Move the downloaded ULogs to the run's ULog directory, which all backends share."""
    for ulog_path in (run_directory / AGENT_LOGS_DIRECTORY / run_id).glob("*.ulg"):
        (run_directory / ULOG_DIRECTORY).mkdir(exist_ok=True)
        ulog_path.replace(run_directory / ULOG_DIRECTORY / ulog_path.name)


class SerializedArray(BaseModel, ser_json_inf_nan="constants"):
    dtype: Literal["bool", "int64", "float32", "float64"]
    shape: list[int]
    values: list[float]

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> SerializedArray:
        dtype = {"b": "bool", "i": "int64", "u": "int64"}.get(array.dtype.kind, array.dtype.name)
        return cls.model_validate(
            {"dtype": dtype, "shape": array.shape, "values": array.astype(float).ravel().tolist()}
        )

    def to_array(self) -> NDArray[Any]:
        return np.array(self.values).astype(self.dtype).reshape(self.shape)


class LogHeader(BaseModel):
    line: Literal["head"] = "head"
    format_version: Literal[1] = 1
    run_id: str
    vehicle: int
    firmware: str
    firmware_git_hash: str | None = None
    parameters: dict[str, int | float] = {}
    shadow: bool
    state: StateVector


class Arrival(BaseModel):
    """A received message: its bytes in hex, and the time since the start of the flight."""

    data: str
    at_s: FiniteFloat
    blocked: bool
    """Whether a scripted blackout or partition discarded it."""


class _AliasedLine(BaseModel):
    """Maps field names to the keys of format version 1."""

    model_config = ConfigDict(
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
        ser_json_inf_nan="constants",
    )


class TickRecord(_AliasedLine):
    line: Literal["row"] = "row"
    tick: int
    phase: Phase
    stamp_s: float
    """The autopilot's time of its last position."""
    state: StateVector | None
    """None where the agent had no fresh position."""
    setpoint: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    interventions: int
    """The safety filter's active interventions, as a bit mask."""
    lost_control: bool
    low_battery_return: bool
    armed: bool | None = None
    """By the autopilot's last heartbeat. None in logs that were written without this field."""
    release_reason: str = ""
    """Set only in the tick in which the agent released control."""
    sent: list[tuple[Annotated[str, Field(pattern="^([0-9a-f]{2})*$")], int]] = []
    """Each token in hex, with its bytes on air."""
    arrivals: list[Arrival] = []
    decision: dict[str, SerializedArray] | None = None


class LogFooter(_AliasedLine):
    line: Literal["foot"] = "foot"
    error: str
    notes: list[str]
    counts: dict[str, int]
    lateness_p99_ms: float


LogLine = LogHeader | TickRecord | LogFooter
_LINE_ADAPTER: TypeAdapter[LogLine] = TypeAdapter(Annotated[LogLine, Field(discriminator="line")])


def pack_decision(decision: Mapping[str, Any]) -> dict[str, SerializedArray]:
    return {name: SerializedArray.from_array(np.asarray(values)) for name, values in decision.items()}


class AgentLogWriter:
    """Writes in a thread, since a memory card can stall for longer than the autopilot waits for a setpoint."""

    def __init__(self, path: Path) -> None:
        self.error = ""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("xb")
        self._executor = ThreadPoolExecutor(1)

    def write_line(self, line: LogLine) -> None:
        self._executor.submit(self._append_bytes, line.model_dump_json().encode() + b"\n")

    def close(self) -> None:
        self._executor.shutdown()
        with contextlib.suppress(OSError):
            self._file.close()

    def _append_bytes(self, data: bytes) -> None:
        try:
            if not self.error:
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            self.error = f"its agent log could not be written: {error.strerror}"


class AgentLogReader:
    """Incrementally reads an agent log that may still be growing, or may not exist yet."""

    def __init__(self, path: Path, run_id: str, vehicle: int) -> None:
        self.path = path
        self.header: LogHeader | None = None
        self.footer: LogFooter | None = None
        self._run_id = run_id
        self._vehicle = vehicle
        self._offset = 0
        self._line_count = 0

    def read_tick_records(self, max_count: int) -> Iterator[TickRecord]:
        """Yield up to `max_count` unread records. An incomplete last line is left for the next call."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._offset)
            record_count = 0
            while record_count < max_count:
                text = file.readline(_MAX_LINE_BYTES)
                if not text.endswith(b"\n"):
                    return
                self._offset += len(text)
                line = self._parse_line(text)
                if isinstance(line, TickRecord):
                    record_count += 1
                    yield line
                elif isinstance(line, LogHeader):
                    self.header = line
                else:
                    self.footer = line

    def _parse_line(self, text: bytes) -> LogLine:
        self._line_count += 1
        with contextlib.suppress(ValidationError):
            line = _LINE_ADAPTER.validate_json(text)
            if isinstance(line, LogHeader):
                if self._line_count == 1 and (line.run_id, line.vehicle) == (self._run_id, self._vehicle):
                    return line
            elif self.header and not self.footer and (isinstance(line, LogFooter) or line.tick == self._line_count - 2):
                return line
        raise InputError(
            f"{self.path}: line {self._line_count}: is not a valid record of vehicle {self._vehicle + 1} in this run. "
            "Copy the file again from its computer, unchanged"
        )
