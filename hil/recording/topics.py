"""The recording's own topics, whose messages are JSON."""

from typing import Any

from firmware_bridge import TICK_S

FORMAT_VERSION = 1
TICK_NS = round(TICK_S * 1e9)

# An array has one entry for each vehicle; on /link and /hops for each outcome, on /messages for each that an agent
# program published, and on /sites for each site that changed.
TOPICS = {
    "/truth": ("position_m", "velocity_mps"),
    "/poses": ("stamp_s", "position_m", "velocity_mps"),
    "/setpoints": ("velocity_mps", "guard"),
    "/decisions": ("round", "observation", "speaking_weight", "sent", "token", "stamps", "attention", "action"),
    "/inboxes": ("slots", "choices", "tokens"),
    "/link": ("sender", "receiver", "task_tick", "sent_s", "due_s", "fate", "corrupted"),
    "/hops": ("origin", "sender", "receiver", "hop", "sent_s", "due_s", "fate"),
    "/messages": ("sender", "sent_s", "topic", "size_bytes", "payload"),
    "/airtime": ("total_s",),
    "/sites": ("number", "kind", "position_m", "state", "task_tick"),
    "/events": ("kind", "vehicle", "begins", "text"),
    "/phases": ("phase",),
}
OPTIONAL_FIELDS = {"/decisions": ("goal", "speak_stamps", "speak_choices", "speak_tokens")}
"""Present only for a policy whose action is not a plain goal, or whose `speak` sees the inbox."""
_SCALAR_FIELD_TYPES = {
    "/airtime": {"total_s": "number"},
    "/events": {"kind": "string", "vehicle": "integer", "begins": "boolean", "text": "string"},
    "/phases": {"phase": "string"},
}
_ELEMENT_TYPES = {
    **dict.fromkeys(("fate", "kind", "state", "topic", "payload"), "string"),
    **dict.fromkeys(("sent", "corrupted"), "boolean"),
}
_MATRIX_FIELDS = {"position_m", "velocity_mps", "observation", "token", "stamps", "attention", "action", "tokens"}
_MATRIX_FIELDS |= {"goal", "speak_stamps", "speak_tokens"}


def build_schema(topic: str) -> dict[str, Any]:
    """Return the JSON Schema of a message on `topic`."""

    def build_field_schema(name: str) -> dict[str, Any]:
        if topic in _SCALAR_FIELD_TYPES:
            return {"type": _SCALAR_FIELD_TYPES[topic][name]}
        array_schema = {"type": "array", "items": {"type": _ELEMENT_TYPES.get(name, "number")}}
        return {"type": "array", "items": array_schema} if name in _MATRIX_FIELDS else array_schema

    names = *TOPICS[topic], *OPTIONAL_FIELDS.get(topic, ())
    return {"type": "object", "properties": {name: build_field_schema(name) for name in names}}


def get_goals(decisions: dict[str, Any]) -> Any:
    """Return where each action in a /decisions message leads: north and east in map units, [vehicle, 2]."""
    return decisions.get("goal", decisions["action"])


def get_decision_mask(decisions: dict[str, Any]) -> list[bool]:
    """Return which vehicles made the decision in a /decisions message.

    On hardware a vehicle can miss a decision. Its observation is then all zeros, which no real observation is.
    """
    return [any(observation) for observation in decisions["observation"]]
