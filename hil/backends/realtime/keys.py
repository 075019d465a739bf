"""The pre-shared key of the ground station and its agents. Any holder of it can arm the fleet."""

import contextlib
import hmac
import os
import secrets
from pathlib import Path

from hil.errors import InputError

KEY_VARIABLE = "HIL_FLEET_KEY"
_MIN_KEY_LENGTH = 16


def get_state_directory() -> Path:
    directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "swarm-hil"
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{directory}: cannot be created: {error.strerror}. Set XDG_STATE_HOME to a writable directory"
        ) from None
    return directory


def load_fleet_key() -> str:
    """Return HIL_FLEET_KEY, or else the content of this user's key file, which is created on first use."""
    key_origin = KEY_VARIABLE
    key = os.environ.get(KEY_VARIABLE, "")
    if not key:
        path = get_state_directory() / "fleet.key"
        key_origin = str(path)
        if not path.exists():
            temporary_path = path.with_suffix(f".{secrets.token_hex(4)}")
            temporary_path.touch(0o600)
            temporary_path.write_text(secrets.token_hex(32) + "\n")
            with contextlib.suppress(FileExistsError):  # Concurrent processes must agree on one key.
                os.link(temporary_path, path)
            temporary_path.unlink()
        key = path.read_text(errors="replace")
    if len(key.strip()) < _MIN_KEY_LENGTH:
        raise InputError(
            f"{key_origin}: is shorter than {_MIN_KEY_LENGTH} characters. Make one with `openssl rand -hex 32`"
        )
    return key.strip()


def derive_key(key: str, purpose: str) -> bytes:
    """Derive a key for `purpose`, so that no secret has to cross the ground link."""
    return hmac.digest(key.encode(), purpose.encode(), "sha256")
