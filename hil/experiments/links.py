"""`hil link airtime`, `budget`, `path`, `coverage` and `probe`, with their arguments checked."""

import csv
import math
from pathlib import Path
from typing import Any

from hil.config.links import load_link
from hil.errors import InputError
from hil.recording.directory import create_new_file, create_output_directory
from hil.scenario.link_profile import MAX_FREQUENCY_MHZ, MIN_FREQUENCY_MHZ, LinkProfile
from hil.scenario.strict import MAX_VEHICLES, check_range

_MAX_PAYLOAD_BYTES = 1_048_576
_MAX_ANTENNA_HEIGHT_M = 3000
COVERAGE_FILE = "coverage.html"


def link_airtime(link: str | Path, payload_bytes: int) -> dict[str, Any]:
    """Compute the time on air of one frame.

    Args:
        link: A built-in name or the path of a link profile.
        payload_bytes: The frame's payload, without the link's framing.

    Returns:
        `link` (the profile's name), `airtime_ms`, and `bytes_on_air`, which includes the framing.

    Raises:
        InputError: The profile is invalid, or one frame cannot carry the payload.
    """
    profile = _load_link_for_payload(link, payload_bytes, "`payload_bytes=`")
    airtime_ms = round(profile.compute_airtime_s(payload_bytes) * 1e3, 6)
    return {"link": profile.name, "airtime_ms": airtime_ms, "bytes_on_air": payload_bytes + profile.overhead_bytes}


def link_budget(link: str | Path, vehicles: int = 4, token_bytes: int = 16, rate_hz: float = 1.0) -> dict[str, Any]:
    """Compute how much traffic a link carries when a swarm shares it.

    Args:
        link: A built-in name or the path of a link profile.
        vehicles: The number of senders, from 2 to 64.
        token_bytes: The payload of each token.
        rate_hz: Tokens per second from each vehicle.

    Returns:
        Each vehicle's maximum token rate, and the delivery statistics when all vehicles send at `rate_hz`.
        All vehicles are at one point, so range and terrain drop nothing.

    Raises:
        InputError: The profile is invalid, an argument is out of range, or one frame cannot carry a token.
    """
    check_range("`vehicles=`", vehicles, 2, MAX_VEHICLES)
    check_range("`rate_hz=`", rate_hz, 1e-3, 1e4)
    check_range("`token_bytes=`", token_bytes, 1, _MAX_PAYLOAD_BYTES)
    profile = _load_link_for_payload(link, token_bytes, "`token_bytes=`")
    from hil.link.calibration.budget import compute_budget

    return compute_budget(profile, vehicles, token_bytes, rate_hz)


def link_path(profile: str | Path, frequency_mhz: float, tx_height_m: float, rx_height_m: float) -> dict[str, Any]:
    """Compute the losses over one terrain profile.

    Args:
        profile: A table with the columns `distance_m` (from the transmitter), `ground_m` and optionally `cover_m`.
        frequency_mhz: The carrier frequency.
        tx_height_m: The transmitting antenna's height above the ground.
        rx_height_m: The receiving antenna's height above the ground.

    Returns:
        `distance_m`, the number of `points`, `free_space_loss_db`, `diffraction_loss_db` and `total_loss_db`.

    Raises:
        InputError: The table is invalid, or an argument is out of range.
    """
    check_range("`frequency_mhz=`", frequency_mhz, MIN_FREQUENCY_MHZ, MAX_FREQUENCY_MHZ)
    check_range("`tx_height_m=`", tx_height_m, 0, _MAX_ANTENNA_HEIGHT_M)
    check_range("`rx_height_m=`", rx_height_m, 0, _MAX_ANTENNA_HEIGHT_M)
    from hil.link.calibration.terrain_profile import compute_profile_losses, read_terrain_profile

    return compute_profile_losses(read_terrain_profile(Path(profile)), frequency_mhz, tx_height_m, rx_height_m)


def link_coverage(
    scenario: str | Path,
    *,
    link: str | Path | None = None,
    area: str | Path | None = None,
    terrain: str | Path | None = None,
    height_m: float | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Write a map of the median link margin from the ground station, or without one from the pads.

    Args:
        scenario: A built-in name or the path of a YAML file.
        link: Replaces the scenario's link.
        area: A map file that replaces the scenario's area.
        terrain: An elevation file that replaces the scenario's terrain.
        height_m: The vehicle's height above the ground. Default: that of the lowest altitude layer.
        out: A new or empty directory for `coverage.html`. Default: one under `runs/`.

    Returns:
        `map` (the page's path), `link`, `source`, `height_m`, `min_margin_db`, `median_margin_db`, and fractions of the
        area that add up to 1: `covered_share`, `terrain_shadow_share` and `out_of_range_share`.

    Raises:
        InputError: The scenario is invalid, its link has no link budget, or `out` is not empty.
    """
    from hil.config.run_config import load_briefing
    from hil.link.coverage import compute_coverage, create_site_grid, summarize_coverage
    from hil.onboard.altitude_layers import LOWEST_LAYER_M
    from hil.report.coverage_page import render_coverage_page

    height_m = LOWEST_LAYER_M if height_m is None else height_m
    check_range("`height_m=`", height_m, 0, _MAX_ANTENNA_HEIGHT_M)
    briefing = load_briefing(scenario, {"link": link, "area": area, "terrain": terrain}, check_events=False)
    profile = briefing.scenario.link
    assert isinstance(profile, LinkProfile)
    if not profile.has_link_budget:
        raise InputError(
            f"{scenario}: link: {profile.name} has no link budget. Choose a radio, as with `link='sik'`, "
            "or give the profile frequency_mhz, tx_power_dbm and sensitivity_dbm"
        )
    grid = create_site_grid(briefing.scenario, briefing.area, briefing.terrain)
    coverage = compute_coverage(profile, briefing.scenario, briefing.area, briefing.terrain, grid, height_m)
    summary = summarize_coverage(coverage, grid, briefing.area)
    page = render_coverage_page(profile, briefing.scenario, briefing.area, grid, coverage, summary)
    path = create_output_directory(out, f"{briefing.scenario.name}-coverage") / COVERAGE_FILE
    path.write_text(page, encoding="utf-8", errors="replace")
    return {"map": str(path), "link": profile.name, "source": coverage.source_name, "height_m": height_m, **summary}


def link_probe(peer: str, out: str | Path, count: int = 600, rate_hz: float = 10, size: int = 16) -> dict[str, Any]:
    """Measure the link to a host that runs `hil link probe --listen`, and write a CSV file for `fit_link`.

    Args:
        peer: HOST:PORT of the listening host, or the URL of the local radio.
        out: The path of the new CSV file.
        count: The number of probes.
        rate_hz: Probes per second.
        size: The payload of each probe, in bytes.

    Returns:
        `recording` (the file's path), `sent`, `loss` as a fraction, and the one-way `latency_median_ms` and
        `latency_p95_ms`.

    Raises:
        InputError: An argument is out of range, or the file exists or cannot be created.
        InvalidRunError: The peer does not respond.
    """
    import numpy as np

    from hil.link.calibration import probe
    from hil.link.transports import framing

    check_range("`count=`", count, 2, probe.MAX_PROBES)
    check_range("`rate_hz=`", rate_hz, 0.01, 1000)
    check_range("`size=`", size, probe.HEADER.size, framing.MAX_PAYLOAD_BYTES)
    with create_new_file(Path(out)) as file:
        stream = probe.send_probes(peer, count, rate_hz, size)
        assert stream.times_s is not None
        writer = csv.writer(file)
        writer.writerow(("sent_s", "latency_ms", "bytes", "seq"))
        for index, (sent_s, latency) in enumerate(zip(stream.times_s, stream.latency_ms, strict=True)):
            writer.writerow((f"{sent_s:.6f}", "" if math.isnan(latency) else f"{latency:.3f}", size, index))
    median, p95 = np.nanpercentile(stream.latency_ms, [50, 95]).round(3).tolist()
    loss = round(float(np.isnan(stream.latency_ms).mean()), 6)
    return {"recording": str(out), "sent": count, "loss": loss, "latency_median_ms": median, "latency_p95_ms": p95}


def _load_link_for_payload(link: str | Path, payload_bytes: int, parameter: str) -> LinkProfile:
    check_range(parameter, payload_bytes, 0, _MAX_PAYLOAD_BYTES)
    profile = load_link(link)
    if not profile.can_carry(payload_bytes):
        limit = f"at most {profile.max_frame_bytes} bytes" if profile.max_frame_bytes else "only what fits its slot"
        raise InputError(f"{parameter}: one frame of {profile.name} carries {limit}, not {payload_bytes}")
    return profile
