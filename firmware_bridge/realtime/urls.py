"""Connection URLs, in MAVSDK's forms."""

from collections.abc import Collection
from dataclasses import dataclass

SERIAL = ("serial", "serial_flowcontrol")
MAVLINK_SCHEMES = (*SERIAL, "udpin", "udpout", "tcpin", "tcpout")
_MAX_BAUD = 12_000_000
_MAX_PORT = 65535


@dataclass(frozen=True)
class Url:
    scheme: str
    host_or_device: str
    port_or_baud: int

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host_or_device}:{self.port_or_baud}"

    @property
    def is_serial(self) -> bool:
        return self.scheme in SERIAL

    @classmethod
    def parse(cls, text: str, schemes: Collection[str] = MAVLINK_SCHEMES) -> Url:
        """Parse a URL with one of `schemes`. Raises a ValueError that lists the accepted forms."""
        scheme, _, address = text.strip().partition("://")
        host_or_device, _, digits = address.rpartition(":")
        if scheme in SERIAL:
            is_valid_name = host_or_device.startswith("/")
            max_value = _MAX_BAUD
        else:
            is_valid_name = host_or_device.isascii() and bool(host_or_device) and set(host_or_device).isdisjoint(" /@:")
            max_value = _MAX_PORT
        is_valid_value = digits.isascii() and digits.isdigit() and len(digits) < 9 and 0 < int(digits) <= max_value
        if scheme in schemes and is_valid_name and host_or_device.isprintable() and is_valid_value:
            return cls(scheme, host_or_device, int(digits))
        forms = (f"{name}://{'/dev/NAME:BAUD' if name in SERIAL else 'HOST:PORT'}" for name in schemes)
        raise ValueError(f"should be one of {', '.join(forms)}")
