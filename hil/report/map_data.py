"""JSON data for the map: the run's configuration once, then its history in one batch (report) or many (live)."""

import math
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from firmware_bridge import TICK_S
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.link.codec import TokenFormat
from hil.onboard.safety_filter import Intervention
from hil.report.history import History
from hil.report.key_events import INTERVENTION_NAMES
from hil.report.messages import MessageRow
from hil.report.radio_map import serialize_site_layers
from hil.scenario.area import Area
from hil.scenario.schema import Scenario

_MAX_TOKEN_FIELDS = 8
_MAX_POSITIONS = 500_000


def serialize_config(scenario: Scenario, area: Area, decision_s: float, token_format: TokenFormat) -> dict[str, Any]:
    return {
        "vehicleCount": scenario.vehicles,
        "ground": _serialize_rings(area.ground),
        "airspace": _serialize_rings(area.airspace),
        "noFly": [ring for zone in area.exclusion_zones.to_polygons() for ring in _serialize_rings(zone)],
        **serialize_site_layers(scenario, area),
        "station": scenario.ground_station and [scenario.ground_station.north_m, scenario.ground_station.east_m],
        "sensorRadius": scenario.sensor_radius_m,
        "decisionSeconds": decision_s,
        "tokenFieldCount": len(token_format.bits),
        "lengthField": token_format.length_field,
        "destinationField": token_format.destination_field,
        "statusNames": [name.replace("_", " ") for name in DELIVERY_STATUS_NAMES],
        "interventionNames": [(bit.value, INTERVENTION_NAMES[bit]) for bit in Intervention],
    }


def serialize_history(history: History, area: Area) -> dict[str, Any]:
    """Positions are metres north and east, and in frames also up. Unknown values (NaN) become null in JSON."""
    decisions = history.decisions
    deliveries = history.deliveries
    hops = history.hops[history.hops["due_s"].argsort(kind="stable")]
    frames = slice(None, None, max(math.ceil(history.interventions.size / _MAX_POSITIONS), 1))
    sent_tokens = [
        {str(sender): _round_array(tokens[sender, :_MAX_TOKEN_FIELDS], 2) for sender in np.flatnonzero(sent)}
        for sent, tokens in zip(decisions.sent, decisions.tokens, strict=True)
    ]
    return {
        "frames": {
            "time": _round_array(history.times_s[frames], 1),
            "positions": _round_array(history.positions[frames], 1),
            "interventions": np.ascontiguousarray(history.interventions[frames]),
        },
        "decisions": {
            "time": decisions.times_s,
            "transmitProbabilities": _round_array(decisions.transmit_probabilities, 2),
            "tokens": sent_tokens,
            "ages": decisions.ages,
            "attention": np.rint(100 * decisions.attention).astype(np.int32),
            "goals": _round_array(area.from_map(decisions.actions), 1),
        },
        "deliveries": {
            **{name: np.ascontiguousarray(deliveries[name]) for name in ("sender", "receiver", "status")},
            "corrupted": deliveries["corrupted"].astype(np.uint8),
            "sent": _round_array(deliveries["sent_s"], 1),
            "delayMs": np.rint(1000 * (deliveries["due_s"] - deliveries["sent_s"])).astype(np.int64),
        },
        "hops": {
            **{name: np.ascontiguousarray(hops[name]) for name in ("sender", "receiver", "hop", "status")},
            "time": _round_array(hops["due_s"], 3),
        },
        "sites": [
            {"id": site_id, "kind": site.kind, "position": site.position_m, "state": site.state}
            | {"taskTime": round(site.task_tick * TICK_S, 1)}
            for site_id, site in history.sites
        ],
        "events": [{"time": time_s, **event_record._asdict()} for time_s, event_record in history.events],
        "phases": history.phases,
    }


def serialize_messages(messages: list[MessageRow]) -> dict[str, Any]:
    """Return agent programs' messages by column. `sent` is rounded as that of their deliveries is."""
    return {
        "sent": _round_array(np.array([message.sent_s for message in messages]), 1),
        "sender": [message.sender - 1 for message in messages],
        "text": [f"{message.topic} {message.payload}" for message in messages],
    }


def _round_array(values: NDArray[Any], digits: int) -> NDArray[Any]:
    return np.ascontiguousarray(values.astype(float).round(digits))


def _serialize_rings(region: BaseGeometry) -> list[Any]:
    return [_round_array(shapely.get_coordinates(ring), 2) for ring in shapely.get_rings(shapely.get_parts(region))]
