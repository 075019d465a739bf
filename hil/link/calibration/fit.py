"""`hil link fit`: fit a link profile to a recording."""

from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.arrays import FloatArray
from hil.errors import InputError
from hil.link.calibration.read_iperf import read_iperf
from hil.link.calibration.read_ping import is_ping_output, read_ping
from hil.link.calibration.read_table import SUPPORTED_FORMATS, read_table
from hil.link.calibration.samples import Samples, Stream
from hil.link.calibration.table_columns import SECONDS_PER_UNIT, TableOptions
from hil.recording.result import RECORDING_FILE
from hil.scenario import file_formats
from hil.scenario.link_profile import OPPORTUNITY_BYTES, LinkProfile
from hil.scenario.loading import read_text
from hil.scenario.table import MAX_TABLE_BYTES
from hil.scenario.validation import validate_fields

MAX_REPLAY_ENTRIES = 500_000
_P95_SIGMAS = 1.645
_MIN_BURST_LOG_LIKELIHOOD_RATIO = 3.3  # Independent losses exceed it with a probability under 0.01.
_INTERVAL_RESOLUTION_S = 1e-4
_FORMATS_BY_SUFFIX = {".mcap": file_formats.MCAP, ".tlog": file_formats.TLOG}


def fit_link(
    file: str | Path,
    *,
    column: str | None = None,
    replay: bool = False,
    round_trip: bool | None = None,
    latency_unit: str | None = None,
    time_unit: str | None = None,
) -> LinkProfile:
    """Fit a link profile to a recording. A value that the recording cannot show is unset, and listed in `assumed`.

    Args:
        file: A MAVLink .tlog, a PX4 ULog, ping output, iperf3 UDP JSON, a latency table, a Mahimahi trace or a run
            directory.
        column: The name of a table's latency column.
        replay: Store the frames for exact playback, instead of their statistics.
        round_trip: Whether a table's latencies are round trips. Default: from the column's name.
        latency_unit: "s", "ms", "us" or "ns". Default: from the column's name, else "ms".
        time_unit: The same for a table's time column. Default: from its name, else from its magnitude, else "s".
    """
    path = Path(file)
    for option, unit in (("`latency_unit=`", latency_unit), ("`time_unit=`", time_unit)):
        if unit is not None and unit not in SECONDS_PER_UNIT:
            raise InputError(f"{option}: should be one of {', '.join(SECONDS_PER_UNIT)} (got {unit!r})")
    samples = read_samples(path, TableOptions(column, round_trip, latency_unit, time_unit))
    fields: dict[str, Any] = {
        "name": (path.resolve().name if path.is_dir() else path.stem)[:200],
        "description": f"{'Replays' if replay else 'Fitted to'} {samples.description}.",
        "sources": [path.resolve().name],
        "assumed": samples.assumed,
    }
    if opportunities_ms := samples.opportunities_ms:
        fields["access"] = "separate"
        if replay:
            fields["replay"] = {"opportunities_ms": opportunities_ms}
        else:
            fields["rate_bps"] = round(8e3 * OPPORTUNITY_BYTES * len(opportunities_ms) / opportunities_ms[-1])
    elif not replay:
        fields |= _compute_statistics(samples)
    elif samples.summary or not samples.streams:
        raise InputError(f"{path}: holds totals and not every frame, so it cannot be replayed. Remove `replay=`")
    else:
        fields["replay"] = _build_replay(samples.streams[0])
    if replay and max(map(len, fields["replay"].values())) > MAX_REPLAY_ENTRIES:
        raise InputError(f"{path}: is longer than the {MAX_REPLAY_ENTRIES:,} entries that a replay holds. Cut it")
    return validate_fields(LinkProfile, fields, path)


def read_samples(path: Path, options: TableOptions) -> Samples:
    """Read a recording of any supported format, which is identified by its content."""
    file_format = file_formats.identify_format(path) or _FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if path.is_dir() or file_format == file_formats.MCAP:
        from hil.link.calibration.read_run import read_run

        _reject_table_options(path, options, "a run's recording")
        return read_run(path / RECORDING_FILE if path.is_dir() else path)
    if file_format == file_formats.TLOG:
        from hil.link.calibration.read_tlog import read_tlog

        _reject_table_options(path, options, file_format)
        return read_tlog(path)
    if file_format == file_formats.ULOG:
        from hil.link.calibration.read_ulog import read_ulog

        _reject_table_options(path, options, file_format)
        return read_ulog(path)
    text = read_text(path, MAX_TABLE_BYTES, SUPPORTED_FORMATS)
    if text.lstrip().startswith(("{", "[{", "[\n", "[\r")):
        _reject_table_options(path, options, "JSON")
        return read_iperf(path, text)
    if is_ping_output(text):
        _reject_table_options(path, options, "ping output")
        return read_ping(path, text)
    return read_table(path, text.splitlines(), options)


def _reject_table_options(path: Path, options: TableOptions, actual_format: str) -> None:
    if options != TableOptions():
        raise InputError(
            f"{path}: is {actual_format}. "
            "`column=`, `latency_unit=`, `time_unit=` and the round-trip or one-way choice apply only to tables"
        )


def _compute_statistics(samples: Samples) -> dict[str, float | None]:
    """Fit the loss and the burst length, and a delay and jitter that reproduce the median and the 95th percentile."""
    latency_ms = np.concatenate([np.zeros(0), *(stream.latency_ms for stream in samples.streams)])
    is_lost = np.isnan(latency_ms)
    fields: dict[str, float | None] = {}
    if samples.shows_loss:
        loss = samples.summary["loss"] if samples.summary else float(is_lost.mean())
        fields["loss"] = float(f"{loss:.6g}")
        if not samples.summary:
            fields["burst_s"] = _estimate_burst_s(samples.streams) if 0 < loss < 1 else None
    if (latency_ms > 0).any():
        median_ms, p95_ms = np.percentile(latency_ms[~is_lost], [50, 95]).tolist()
        fields["delay_ms"] = round(median_ms, 3)
        fields["jitter_ms"] = round((p95_ms - median_ms) / _P95_SIGMAS, 3)
    return {**samples.summary, **fields}


def _estimate_burst_s(streams: list[Stream]) -> float | None:
    """Return the maximum-likelihood outage length of the channel's two-state chain, or None for independent losses."""
    groups = []
    for stream in streams:
        if stream.times_s is not None and len(stream.times_s) > 1:
            is_lost = np.isnan(stream.latency_ms)
            intervals = np.maximum(np.rint(np.diff(stream.times_s) / _INTERVAL_RESOLUTION_S), 1)
            # Three significant digits bound the number of distinct intervals, and so the time of the search.
            step = 10 ** np.maximum(np.floor(np.log10(intervals)) - 2, 0)
            intervals = np.minimum(np.rint(intervals / step) * step, 1e12)
            keys, counts = np.unique(4 * intervals + 2 * is_lost[:-1] + is_lost[1:], return_counts=True)
            # Each stream keeps its own loss, or a mix of good and bad streams would look like bursts.
            groups.append(np.stack((keys, counts, np.full(len(keys), min(is_lost.mean(), 0.999)))))
    if not groups:
        return None
    keys, counts, loss = np.concatenate(groups, axis=1)
    intervals_s = keys // 4 * _INTERVAL_RESOLUTION_S
    previous_lost, current_lost = np.divmod(keys % 4, 2)

    def compute_log_likelihood(correlation: FloatArray | float) -> float:
        probability = np.clip(loss + (previous_lost - loss) * correlation, 1e-12, 1 - 1e-12)
        return float(counts @ np.log(np.where(current_lost, probability, 1 - probability)))

    log_likelihood, burst_s = max(
        (compute_log_likelihood(np.exp(-intervals_s / (candidate_s * (1 - loss)))), candidate_s)
        for candidate_s in np.geomspace(1e-3, 3600, 750).tolist()
    )
    if log_likelihood - compute_log_likelihood(0.0) <= _MIN_BURST_LOG_LIKELIHOOD_RATIO:
        return None
    return float(f"{burst_s:.3g}")


def _build_replay(stream: Stream) -> dict[str, list[Any]]:
    latency_ms = stream.latency_ms
    times_s = stream.times_s
    replay: dict[str, list[Any]] = {}
    if times_s is not None and times_s[-1] > 0:
        changes = np.flatnonzero(np.diff(np.nan_to_num(latency_ms, nan=-1), prepend=-2))
        end_s = times_s[-1] * len(times_s) / (len(times_s) - 1)
        latency_ms = latency_ms[changes]
        replay["times_s"] = np.append(times_s[changes], end_s).round(6).tolist()
    return {"latency_ms": [None if np.isnan(value) else round(value, 6) for value in latency_ms.tolist()], **replay}
