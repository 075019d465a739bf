"""An operator's changes during a run. Any thread may request one, and the runner applies it at its next tick."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from firmware_bridge import TICK_S
from hil.errors import InputError
from hil.recording.events import EventRecord
from hil.scenario.events import VehicleNumber
from hil.scenario.link_profile import LinkProfile
from hil.scenario.strict import Strict
from hil.scenario.timeline import Conditions
from hil.scenario.validation import suggest_choice, validate_fields

TransmitOverride = Literal["policy", "mute", "speak"]
_OVERRIDE_TEXTS = {"mute": "muted", "speak": "made to speak"}


class _OverrideRequest(Strict):
    link: str | None = None
    vehicle: VehicleNumber | None = None
    voice: TransmitOverride | None = None


class OverrideSettings(NamedTuple):
    link: str
    """Empty for the scenario's own."""
    voices: tuple[TransmitOverride, ...]
    """One for each vehicle."""

    def list_events(self) -> list[EventRecord]:
        """An event for each override that is in force."""
        events = [EventRecord("by hand", 0, True, f"link {self.link}")] if self.link else []
        for vehicle_id, override in enumerate(self.voices, 1):
            if override in _OVERRIDE_TEXTS:
                events.append(EventRecord("by hand", vehicle_id, True, _OVERRIDE_TEXTS[override]))
        return events


class OperatorOverrides:
    def __init__(self, vehicle_count: int, links: Mapping[str, LinkProfile]) -> None:
        """`links` are the profiles that the operator may select, by name."""
        no_override: TransmitOverride = "policy"
        self.links = links
        self.requested = OverrideSettings("", (no_override,) * vehicle_count)
        self.applied = self.requested
        self.log: list[str] = []
        self.disabled_reason = ""
        self._lock = threading.Lock()

    def request_override(self, fields: object) -> None:
        """`fields` is the JSON body that the live view posted. Raises InputError if it is invalid."""
        if self.disabled_reason:
            raise InputError(f"override: {self.disabled_reason}")
        if not isinstance(fields, dict):
            raise InputError("override: should be an object with a link, or with a vehicle and a voice")
        request = validate_fields(_OverrideRequest, fields, "override")
        vehicle_count = len(self.requested.voices)
        if request.link and request.link not in self.links:
            raise InputError(f"override: link: is not on offer. {suggest_choice(request.link, list(self.links))}")
        if (request.vehicle is None) != (request.voice is None) or (request.vehicle or 0) > vehicle_count:
            raise InputError(f"override: give a voice with a vehicle from 1 to {vehicle_count}")
        with self._lock:
            voices = list(self.requested.voices)
            if request.vehicle and request.voice:
                voices[request.vehicle - 1] = request.voice
            link = self.requested.link if request.link is None else request.link
            self.requested = OverrideSettings(link, tuple(voices))

    def apply_pending(self, task_tick: int) -> list[EventRecord]:
        """Apply the requested settings. Returns an event for each override that ends or begins."""
        if self.applied == self.requested:
            return []
        before = self.applied.list_events()
        self.applied = self.requested
        after = self.applied.list_events()
        changes = [event._replace(begins=False) for event in before if event not in after]
        changes += [event for event in after if event not in before]
        self.log += [f"{task_tick * TICK_S:.1f} s, {change}" for change in changes]
        return changes

    def override_conditions(self, conditions: Conditions) -> Conditions:
        """A link that the operator selected replaces the scenario's, with its link events and partitions."""
        return replace(conditions, link=self.links[self.applied.link]) if self.applied.link else conditions
