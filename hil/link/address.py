"""A broker's address. `str` and `repr` omit credentials, which keeps them out of logs and run directories."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hil.errors import InputError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Login:
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    login: Login = Login()

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt{'s' if self.tls else ''}://{host}:{self.port}"

    @classmethod
    def parse(cls, url: str, authority_file: str | Path | None = None) -> BrokerAddress:
        """Parse a broker's URL.

        Args:
            url: `mqtt://HOST:PORT` or `mqtts://USER:PASSWORD@HOST:PORT`. Other users can read a command line, so
                HIL_BROKER_PASSWORD supplies a password that the URL omits.
            authority_file: A PEM file of certificate authorities to trust instead of the system's.
        """
        # The error never includes the URL, since a malformed one may contain a password anywhere.
        syntax_error = InputError(
            "`broker=`: should be mqtt://HOST:PORT or mqtts://USER:PASSWORD@HOST:PORT. "
            "Percent-encode / ? # in a password, or put it in HIL_BROKER_PASSWORD"
        )
        try:
            parts = urlsplit(url.strip())
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            (parts.hostname or "").encode("idna")
        except ValueError, KeyError:
            raise syntax_error from None
        has_suffix = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or has_suffix:
            raise syntax_error
        if authority_file and parts.scheme != "mqtts":
            raise InputError("`broker_ca=`: needs a `broker=` that starts with mqtts://")
        try:
            tls = ssl.create_default_context(cafile=authority_file) if parts.scheme == "mqtts" else None
        except OSError as error:
            raise InputError(f"`broker_ca=`: {authority_file} is not a readable PEM certificate: {error}") from error
        login = Login()
        if parts.username:
            login = Login(
                unquote(parts.username), unquote(parts.password or "") or os.environ.get("HIL_BROKER_PASSWORD")
            )
        return cls(parts.hostname, port, tls, login)


def parse_host_port(text: str, option: str) -> tuple[str, int]:
    """Parse `HOST:PORT`, or `PORT` for loopback. `option` is the value's name in an error message."""
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise InputError(f"{option}: should be HOST:PORT or PORT, with a port up to 65535 (got {text})")
    return host.strip("[]") or "127.0.0.1", int(port)
