"""Checks of the agent's computer: software versions, disk space, radio rate and inference time."""

import shutil
from importlib import metadata
from pathlib import Path

from firmware_bridge.realtime import hub
from firmware_bridge.realtime.urls import Url
from hil.backends.realtime.agent_service.runtime_tuning import start_compiler
from hil.backends.realtime.messages import Check, make_check
from hil.config.run_config import RunConfig
from hil.link.transports.framing import Framer

_SPARE_BYTES = 100e6  # For the agent log and a ULog.
_BYTES_PER_S = 150e3
_DECISION_DEADLINE_S = 0.04
_BITS_PER_BYTE = 10
_MAX_RADIO_UTILIZATION = 0.5


def compute_fingerprint(run_config: RunConfig | None) -> dict[str, str]:
    """Return the versions and hashes that must be equal on every computer of a fleet."""
    fingerprint = {"swarm-hil": metadata.version("swarm-hil")}
    if run_config:
        fingerprint |= {
            "task": str(run_config.briefing.task.version),
            "terms": repr(run_config.policy.terms),
            **run_config.briefing.task.sha256,
            **run_config.policy.sha256,
        }
    return fingerprint


def check_bundle(run_config: RunConfig | None, expected: dict[str, str]) -> Check:
    fingerprint = compute_fingerprint(run_config)
    names = fingerprint.keys() | expected.keys()
    differing = sorted(name for name in names if fingerprint.get(name) != expected.get(name))
    if differing:
        return make_check("bundle", False, f"differs from the ground's in {', '.join(differing)}", "Copy it again")
    return make_check("bundle", True, f"matches the ground's {', '.join(fingerprint)}")


def check_disk(directory: Path, flight_s: float) -> Check:
    existing_directory = next(path for path in (directory.resolve(), *directory.resolve().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_directory).free
    required_bytes = _SPARE_BYTES + _BYTES_PER_S * flight_s
    return make_check(
        "disk",
        free_bytes >= required_bytes,
        f"{free_bytes / 1e6:,.0f} MB free in {existing_directory}",
        f"Free {required_bytes / 1e6:,.0f} MB",
    )


def check_radio_rate(url: Url, run_config: RunConfig) -> Check:
    """Check that the serial line carries all vehicles' tokens. `hil link probe` measures the rate on air."""
    scenario = run_config.scenario
    terms = run_config.policy.terms
    frame = Framer().encode_frame(bytes(terms.token.size + scenario.token_mac_bytes))
    required_baud = _BITS_PER_BYTE * len(frame) * scenario.vehicles / terms.decision_s
    min_baud = required_baud / _MAX_RADIO_UTILIZATION
    fix = f"{url} is too slow for the policy. Use {min_baud:,.0f} baud, or a policy that sends less"
    return make_check(
        "radio rate",
        required_baud <= _MAX_RADIO_UTILIZATION * url.port_or_baud,
        f"up to {required_baud:,.0f} baud of tokens",
        fix,
    )


def check_inference(run_config: RunConfig, vehicle: int) -> Check:
    start_compiler()
    from hil.backends.realtime.preflight.inference_timing import time_decisions

    # The lock lets one agent on a computer compile for all, and keeps their timings independent.
    with hub.acquire_lock("inference"):
        try:
            median_s = time_decisions(run_config, vehicle, _DECISION_DEADLINE_S)
        except Exception as error:
            return make_check("inference", False, f"the policy raised {type(error).__name__}: {error}")
    fix = f"The deadline is {1e3 * _DECISION_DEADLINE_S:.0f} ms. Use a smaller policy or a faster computer"
    return make_check(
        "inference", median_s <= _DECISION_DEADLINE_S, f"{1e3 * median_s:.1f} ms a decision (median)", fix
    )
