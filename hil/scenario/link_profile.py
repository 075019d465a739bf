"""The schema of a link profile: a radio's capacity, delay and loss. An omitted key means no such limit."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hil.scenario.strict import Count, Number, Strict

MAX_RADIOS = 255
MAX_QUEUE_FRAMES = 4096
MIN_FREQUENCY_MHZ = 30
MAX_FREQUENCY_MHZ = 60_000
OPPORTUNITY_BYTES = 1500
_REQUIRED_BUDGET_KEYS = ("frequency_mhz", "tx_power_dbm", "sensitivity_dbm")
_OPTIONAL_BUDGET_KEYS = ("antenna_gain_dbi", "system_loss_db", "shadowing_db")

Probability = Annotated[Number, Field(ge=0, le=1)]
Milliseconds = Annotated[Number, Field(ge=0, le=600_000)]
BitRate = Annotated[Number, Field(ge=1, le=1e12)]
Radio = Annotated[Count, Field(ge=1, le=MAX_RADIOS)]


def check_partition(groups: list[list[int]]) -> None:
    members = [radio for group in groups for radio in group]
    if len(set(members)) < len(members):
        raise ValueError("partition: a vehicle may be in only one group")


class Lora(Strict):
    spreading_factor: Count = Field(default=7, ge=7, le=12)
    bandwidth_hz: Number = Field(default=125_000, ge=7_000, le=500_000)
    coding_rate: Count = Field(default=1, ge=1, le=4)
    """1 to 4, for 4/5 to 4/8."""
    preamble_symbols: Count = Field(default=8, ge=6, le=65_535)
    explicit_header: bool = True
    crc: bool = True

    def compute_airtime_s(self, frame_bytes: int) -> float:
        """Return the time on air of one frame, by Semtech's formula."""
        symbol_s = 2.0**self.spreading_factor / self.bandwidth_hz
        crc_bits = 16 if self.crc else 0
        header_bits = 20 if self.explicit_header else 0
        bits = 8 * frame_bytes - 4 * self.spreading_factor + 8 + crc_bits + header_bits
        # Low-data-rate optimisation, which symbols over 16 ms need, costs two bits of each symbol.
        bits_per_symbol = self.spreading_factor - 2 if symbol_s > 0.016 else self.spreading_factor
        blocks = math.ceil(bits / (4 * bits_per_symbol))
        return (self.preamble_symbols + 4.25 + 8 + max(0, blocks * (self.coding_rate + 4))) * symbol_s


class Replay(Strict):
    """A recording that is played back exactly, and looped."""

    latency_ms: list[Milliseconds | None] = []
    """One entry for each frame, or for each of `times_s`. Null is a loss."""
    times_s: list[Annotated[Number, Field(ge=0, le=1e7)]] = []
    """The start time of each latency, followed by the end time of the recording."""
    opportunities_ms: list[Annotated[Count, Field(ge=0, le=10**10)]] = []
    """The times of Mahimahi's delivery opportunities, of 1,500 bytes each."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if bool(self.latency_ms) == bool(self.opportunities_ms):
            raise ValueError("give either latency_ms or opportunities_ms")
        if self.times_s and (len(self.times_s) != len(self.latency_ms) + 1 or self.times_s[0] != 0):
            raise ValueError("times_s should start at 0 and have one entry more than latency_ms")
        for times in (self.times_s, self.opportunities_ms):
            if times and (times != sorted(times) or times[-1] < 1e-3):
                raise ValueError("times should increase, and end after 0")
        return self


class Relay(Strict):
    """Managed flooding: each vehicle rebroadcasts the first copy of a packet, after a random wait."""

    max_hops: Count = Field(default=3, ge=0, le=63)
    """How many times in a row a packet may be relayed. It then crosses up to `max_hops` + 1 links."""
    header_bytes: Count = Field(default=4, ge=4, le=200)
    """Added to every frame, for the origin, the id and the hop limit."""
    slot_ms: Number = Field(default=100, ge=5, le=60_000)
    """Rebroadcasts start at multiples of this. One is cancelled only by a copy that arrives before its slot."""
    slot_count: Count = Field(default=4, ge=1, le=1024)
    """A rebroadcast takes one of the next `slot_count` slots, at random."""
    cancel_on_overhearing: bool = True
    """Whether a second copy cancels a rebroadcast that is still waiting."""


class LinkProfile(Strict):
    name: str = Field(default="link", max_length=200)
    description: str = ""
    sources: list[str] = []
    assumed: dict[str, str] = {}
    """The keys whose values have no source, each with the reasoning. Results list them."""

    rate_bps: BitRate | None = None
    lora: Lora | None = None
    """Time on air from LoRa's modulation, instead of `rate_bps`."""
    framing_bytes: Count = Field(default=0, ge=0, le=10_000)
    frame_overhead_ms: Milliseconds = 0
    """Time on air of each frame beyond its bytes."""
    gap_ms: Milliseconds = 0
    """Idle time of the whole channel that must follow each frame."""
    sender_gap_ms: Milliseconds = 0
    """Idle time of the sender alone after each frame."""
    max_frame_bytes: Count | None = Field(default=None, ge=1)
    """The largest payload, with any relay header."""
    serial_bps: BitRate | None = None
    """Payload rate of the wire between computer and radio."""

    access: Literal["carrier_sense", "slots", "collisions", "separate"] = "carrier_sense"
    slot_ms: Number | None = Field(default=None, ge=0.1, le=60_000)
    guard_ms: Milliseconds = 0
    backoff_ms: Milliseconds = 0
    """Each frame first waits a random time up to this."""
    downlink_bps: BitRate | None = None
    """With `access: separate`, the rate of each receiver's downlink, which carries its own copy of a frame."""
    half_duplex: bool = False
    duty_limit: Number | None = Field(default=None, ge=1e-4, le=1)
    queue_frames: Count | None = Field(default=None, ge=1, le=MAX_QUEUE_FRAMES)
    """Frames that may wait at a sender; a new one replaces the oldest. Default: 1 in a run, 256 in `hil proxy`."""
    queue_bytes: Count | None = Field(default=None, ge=1, le=10**8)
    """The sender's buffer for payloads, which drops a new frame that does not fit. `queue_frames` is then 4096."""

    frequency_mhz: Number | None = Field(default=None, ge=MIN_FREQUENCY_MHZ, le=MAX_FREQUENCY_MHZ)
    """With `tx_power_dbm` and `sensitivity_dbm`, this gives the link a budget."""
    tx_power_dbm: Number | None = Field(default=None, ge=-60, le=60)
    sensitivity_dbm: Number | None = Field(default=None, ge=-170, le=-20)
    """The received power at which 10% of the frames are lost."""
    antenna_gain_dbi: Number = Field(default=0, ge=-40, le=40)
    """The gain at each end."""
    system_loss_db: Number = Field(default=0, ge=0, le=150)
    """All other losses of one path, such as those from cables, the airframe and electrical noise."""
    shadowing_db: Number = Field(default=0, ge=0, le=30)
    """Standard deviation of the log-normal shadowing."""
    shadowing_distance_m: Number = Field(default=50, ge=1, le=10_000)
    """Shadowing is correlated over this distance, and independent beyond twice that."""
    capture_db: Number = Field(default=6, ge=0, le=200)
    """A frame is received despite overlapping ones if it is this much stronger than their sum."""

    delay_ms: Milliseconds = 0
    jitter_ms: Milliseconds = 0
    """Standard deviation of the delay. Jitter alone never reorders."""
    loss: Probability = 0
    burst_s: Number | None = Field(default=None, ge=1e-3, le=3600)
    """Mean length of an outage. Default: losses are independent."""
    range_m: Number | None = Field(default=None, gt=0)
    loss_by_distance_m: list[tuple[Annotated[Number, Field(ge=0)], Probability]] = Field(default=[], max_length=100)
    """Pairs of distance and added loss, interpolated linearly."""
    on_loss: Literal["drop", "stall"] = "drop"
    retry_ms: Number = Field(default=200, ge=1, le=60_000)
    """The retry interval of a stalled frame."""
    reorder: Probability = 0
    reorder_ms: Milliseconds = 200
    duplicate: Probability = 0
    corrupt: Probability = 0
    """Fraction of deliveries with one payload bit flipped, as if the radio's checksum missed it."""
    blocked: list[tuple[Radio, Radio]] = []
    """Pairs of sender and receiver that do not connect in that direction."""
    partition: list[list[Radio]] = []
    """Groups of radios that receive only from their own group. Unlisted radios form one more group."""
    replay: Replay | None = None
    relay: Relay | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.lora and self.rate_bps:
            raise ValueError("lora: sets the rate itself. Remove rate_bps")
        if (self.access == "slots") != (self.slot_ms is not None):
            raise ValueError("slot_ms: goes with `access: slots`. Give both or neither")
        if self.downlink_bps and self.access != "separate":
            raise ValueError("downlink_bps: needs `access: separate`")
        if self.slot_ms and self.compute_airtime_s(1) * 1e3 > self.slot_ms:
            raise ValueError("slot_ms: is too short for any frame. Lengthen it")
        if any(near[0] >= far[0] for near, far in pairwise(self.loss_by_distance_m)):
            raise ValueError("loss_by_distance_m: distances should increase")
        if self.queue_bytes and self.queue_bytes < (self.max_frame_bytes or 0):
            raise ValueError("queue_bytes: should be at least max_frame_bytes")
        missing_keys = [key for key in _REQUIRED_BUDGET_KEYS if getattr(self, key) is None]
        has_optional_key = any(getattr(self, key) for key in _OPTIONAL_BUDGET_KEYS)
        if missing_keys and (has_optional_key or len(missing_keys) < len(_REQUIRED_BUDGET_KEYS)):
            raise ValueError(f"{missing_keys[0]}: is missing. A link budget needs {', '.join(_REQUIRED_BUDGET_KEYS)}")
        if self.relay and self.on_loss == "stall":
            raise ValueError("relay: a flood needs `on_loss: drop`, since a broadcast is never retried")
        if self.relay and not self.can_carry(1):
            raise ValueError("relay.header_bytes: leaves no room for a payload in max_frame_bytes. Shorten it")
        check_partition(self.partition)
        return self

    @property
    def overhead_bytes(self) -> int:
        """The bytes on air of each frame beyond its payload: the framing, and any relay header."""
        return self.framing_bytes + (self.relay.header_bytes if self.relay else 0)

    @property
    def has_link_budget(self) -> bool:
        return self.frequency_mhz is not None

    @property
    def depends_on_positions(self) -> bool:
        return self.has_link_budget or bool(self.range_m or self.loss_by_distance_m)

    @property
    def max_path_loss_db(self) -> float:
        """The path loss at which the link margin is 0. It is infinite without a link budget."""
        if self.tx_power_dbm is None or self.sensitivity_dbm is None:
            return math.inf
        return self.tx_power_dbm + 2 * self.antenna_gain_dbi - self.system_loss_db - self.sensitivity_dbm

    def compute_airtime_s(self, payload_bytes: int) -> float:
        """Return the time for which a frame with this payload occupies the channel."""
        frame_bytes = payload_bytes + self.overhead_bytes
        if self.lora:
            on_air_s = self.lora.compute_airtime_s(frame_bytes)
        else:
            on_air_s = 8 * frame_bytes / (self.rate_bps or math.inf)
        return on_air_s + self.frame_overhead_ms / 1e3

    def can_carry(self, payload_bytes: int) -> bool:
        fits_slot = self.slot_ms is None or self.compute_airtime_s(payload_bytes) * 1e3 <= self.slot_ms
        packet_bytes = payload_bytes + self.overhead_bytes - self.framing_bytes
        return fits_slot and packet_bytes <= (self.max_frame_bytes or packet_bytes)
