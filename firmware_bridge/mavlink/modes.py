"""PX4's flight modes, as its heartbeat reports them."""

from enum import IntEnum


def _encode_custom_mode(main: int, sub: int = 0) -> int:
    return main << 16 | sub << 24


class Mode(IntEnum):
    OTHER = 0
    TAKEOFF = _encode_custom_mode(4, 2)
    HOLD = _encode_custom_mode(4, 3)
    RETURN = _encode_custom_mode(4, 5)
    LAND = _encode_custom_mode(4, 6)
    OFFBOARD = _encode_custom_mode(6)

    @classmethod
    def _missing_(cls, value: object) -> Mode:
        return cls.OTHER

    @classmethod
    def from_command(cls, main: float, sub: float) -> Mode:
        return cls(_encode_custom_mode(int(main), int(sub)))

    def to_command(self) -> tuple[int, int]:
        """The main mode and sub-mode that MAV_CMD_DO_SET_MODE takes."""
        return self >> 16 & 0xFF, self >> 24
