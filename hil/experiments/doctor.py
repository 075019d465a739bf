"""`hil doctor`: what is installed, whether PX4 boots, and how to get what is missing."""

import platform
from importlib import metadata
from typing import Any

from firmware_bridge.errors import BridgeError
from firmware_bridge.sitl.install import TESTED_VERSION, find_px4, is_px4_configured
from hil.backends.base import choose_backend
from hil.errors import format_error
from hil.event_loop import run_coroutine
from hil.link.broker import find_mosquitto

_PX4_INSTALL_ADVICE = f"""\
Tested with PX4 {TESTED_VERSION}, built from source. In PX4's checkout:
  make px4_sitl_default && export HIL_PX4=$PWD/build/px4_sitl_default/bin/px4
Untested: this project's image adds Python 3.14 and swarm-hil to px4io/px4-sitl. In a clone:
  docker build -f docker/Dockerfile -t swarm-hil .
  docker run --rm -v "$PWD":/work --user "$(id -u):$(id -g)" swarm-hil run rescue
Untested: on Ubuntu 22.04 or 24.04, PX4's package is an artifact of its "SITL Packages and Containers" workflow:
  sudo apt install ./px4_*.deb"""

PLATFORMS = {
    "Linux x86-64": "fast, builtin and sitl: tested",
    "Linux arm64": "fast, builtin and sitl: expected to work, untested",
    "macOS": "fast and builtin: expected to work, untested. sitl: only inside PX4's image, untested",
    "Windows": "only inside WSL 2, untested",
}


def doctor() -> dict[str, Any]:
    """Check the installation, and boot the PX4 that `hil run` would use.

    Returns:
        A report whose `parts` maps each part to `found`, `detail` and `install`. The part `px4` also has `booted`,
        `version`, `git_hash` and `error`. `error` is set if HIL_PX4 or PATH names a PX4 that cannot be used.
    """
    mosquitto = find_mosquitto()
    return {
        "machine": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "default_backend": choose_backend(None),
        "parts": {
            "px4": _check_px4(),
            "mosquitto": {
                "found": bool(mosquitto),
                "detail": mosquitto or "runs use the slower amqtt, which is included",
                "install": "sudo apt install mosquitto    # macOS: brew install mosquitto",
            },
            "torch": _check_package("torch", "Only training needs it. In a clone:  pip install '.[train]'"),
            **{
                name: _check_package(name, "In a clone:  pip install .    # Needs Python 3.14")
                for name in ("mavsdk", "onnxruntime", "amqtt")
            },
        },
        "platforms": PLATFORMS,
    }


def _check_px4() -> dict[str, Any]:
    part = {
        "found": False,
        "detail": "px4 is not on PATH, and HIL_PX4 is not set",
        "install": _PX4_INSTALL_ADVICE,
        "booted": False,
        "version": None,
        "git_hash": None,
        "error": None,
    }
    if not is_px4_configured():
        return part
    from firmware_bridge.sitl.probe import probe_px4  # Imports Numba and MAVSDK.

    try:
        part["detail"] = "no usable installation"
        install = find_px4()
        part |= {"found": True, "detail": f"{install.binary} did not boot"}
        version, git_hash = run_coroutine(probe_px4(install))
    except (BridgeError, OSError) as error:
        return part | {"error": format_error(error).split(". `hil doctor`")[0]}
    detail = f"{install.binary} booted: PX4 {version}, git hash {git_hash or 'unknown'}"
    if not version.startswith(f"{TESTED_VERSION}."):
        detail += f". Only {TESTED_VERSION} is tested"
    return part | {"detail": detail, "booted": True, "version": version, "git_hash": git_hash}


def _check_package(name: str, install_advice: str) -> dict[str, Any]:
    try:
        return {"found": True, "detail": metadata.version(name), "install": install_advice}
    except metadata.PackageNotFoundError:
        return {"found": False, "detail": "not installed", "install": install_advice}
