"""Read the report of `iperf3 --udp --json`."""

import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hil.errors import InputError
from hil.link.calibration.samples import Samples
from hil.scenario.loading import parse_json_object
from hil.scenario.validation import validate_fields

_FIX = "Give the output of one `iperf3 --client HOST --udp --json`"
# iperf3's jitter is the mean absolute difference between consecutive delays (RFC 3550). This is for normal delays.
_STANDARD_DEVIATION_PER_JITTER = math.sqrt(math.pi) / 2
_MAX_IN_FLIGHT_S = 1.0


class _Totals(BaseModel, allow_inf_nan=False):
    packets: int = Field(ge=0, le=2**63)
    """At a receiver, the highest sequence number that arrived."""
    lost_packets: int = Field(ge=-(2**63), le=2**63)
    jitter_ms: float = Field(ge=0)
    seconds: float = 0
    bits_per_second: float = 0


def read_iperf(path: Path, text: str) -> Samples:
    """Read the closing totals. The two directions of `--bidir` are pooled."""
    report = parse_json_object(text, path, _FIX)
    if "error" in report:
        raise InputError(f"{path}: iperf3 did not finish: {str(report['error'])[:200]!r}. Repeat the test")
    try:
        protocol = str(report["start"]["test_start"]["protocol"])
        end = dict(report["end"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is JSON, but not an iperf3 report. {_FIX}") from error
    if protocol.upper() != "UDP":
        raise InputError(f"{path}: is an iperf3 test of {protocol[:10]!r}, which hides loss. {_FIX}")
    suffixes = ["", "_bidir_reverse"] if "sum_bidir_reverse" in end else [""]
    sent_count = 0
    lost_count = 0
    jitter_sum_ms = 0.0
    rates = []
    for suffix in suffixes:
        # Older versions have only `sum`, which mixes the sender's and the receiver's totals.
        receiver = _parse_totals(path, end, f"sum_received{suffix}", f"sum{suffix}")
        sender = _parse_totals(path, end, f"sum_sent{suffix}", f"sum{suffix}")
        if not receiver.packets:
            raise InputError(f"{path}: holds no packet count from the receiver. {_FIX}")
        # iperf3 does not count the packets after the last one that arrived as lost, even if the link failed.
        trailing_count = sender.packets - receiver.packets
        if trailing_count * sender.seconds <= _MAX_IN_FLIGHT_S * sender.packets:
            trailing_count = 0
        sent_count += receiver.packets + max(trailing_count, 0)
        lost_count += min(max(receiver.lost_packets, 0), receiver.packets) + max(trailing_count, 0)
        jitter_sum_ms += receiver.jitter_ms
        rates.append(f"{sender.bits_per_second or receiver.bits_per_second:,.0f}")
    jitter_ms = round(jitter_sum_ms / len(suffixes) * _STANDARD_DEVIATION_PER_JITTER, 3)
    assumed = {
        "delay_ms": "iperf3 does not measure delay",
        "burst_s": "iperf3's totals do not show bursts",
        "rate_bps": f"iperf3 sent {' and '.join(rates)} bit/s. If the link carries less, the excess counts as loss",
    }
    summary = {"loss": lost_count / sent_count, "jitter_ms": jitter_ms}
    return Samples(f"{sent_count:,} iperf3 UDP datagrams", summary=summary, assumed=assumed)


def _parse_totals(path: Path, end: dict[str, Any], key: str, fallback_key: str) -> _Totals:
    return validate_fields(_Totals, end.get(key, end.get(fallback_key, {})), f"{path}: end.{key}")
