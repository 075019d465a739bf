"""An autopilot's type and firmware version, as it reports them."""

from collections.abc import Sequence
from enum import StrEnum

MOCK_UID = int.from_bytes(b"stand-in")
# Two words of "SIMULATIONID0000", which PX4's SITL reports instead of a processor's serial number.
_SITL_UID = int.from_bytes(b"ONIDLATI", "little")


class AutopilotKind(StrEnum):
    MOCK = "stand-in"
    SITL = "SITL"
    HITL = "HITL"
    """A board that started with SYS_HITL set."""
    REAL = "real sensors"

    @classmethod
    def from_identity(cls, unique_id: int, system_id: int, hil_flag: bool) -> AutopilotKind:
        """Classify by AUTOPILOT_VERSION's `uid` and the heartbeat's HIL flag, never by the connection type."""
        if unique_id == MOCK_UID:
            return cls.MOCK
        if unique_id == _SITL_UID + system_id - 1:
            return cls.SITL
        return cls.HITL if hil_flag else cls.REAL


def decode_version(flight_sw_version: int) -> str:
    """Return that AUTOPILOT_VERSION field as major.minor.patch."""
    major, minor, patch, _ = flight_sw_version.to_bytes(4)
    return f"{major}.{minor}.{patch}"


def parse_version(firmware: str) -> tuple[int, ...]:
    """Return the major and minor version of a string such as "1.18.0"."""
    return tuple(map(int, firmware.split(".")[:2]))


def decode_git_hash(flight_custom_version: Sequence[int]) -> str | None:
    """Return the first 10 hex digits of the firmware's commit, or None if the autopilot reports none.

    Args:
        flight_custom_version: The 8 bytes of that AUTOPILOT_VERSION field. PX4 sends the hash in little-endian
            order, and overwrites the first 3 bytes with a vendor version.
    """
    hash_bytes = bytes(reversed(flight_custom_version[3:]))
    return hash_bytes.hex() if any(hash_bytes) else None


def format_firmware_name(kind: AutopilotKind, version: str) -> str:
    return f"swarm-hil stand-in {version}" if kind is AutopilotKind.MOCK else f"PX4 {version} ({kind})"
