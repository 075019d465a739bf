"""State of the live page. The run's thread only queues entries, and the server's threads decode them."""

import math
import threading
import time
from collections import deque
from typing import Any

import orjson

from hil.backends.lockstep.overrides import OperatorOverrides
from hil.config import names
from hil.config.links import load_link
from hil.config.run_config import RunConfig
from hil.link.channel.factory import needs_relay_channel
from hil.recording.mcap_writer import Entry
from hil.recording.outcome import Progress, RunStatus
from hil.recording.result import Result, serialize_metrics
from hil.report import map_data
from hil.report.history import TOPICS, build_history
from hil.report.page import MAP_SCRIPTS, render_page, to_json


class LiveView:
    """Holds the page, the recorded history and the operator's overrides of one run.

    Args:
        run_config: The resolved configuration of the run.
        backend: The backend's name, for the page's header.
    """

    def __init__(self, run_config: RunConfig, backend: str) -> None:
        scenario = run_config.scenario
        spec = run_config.policy.terms
        self._area = run_config.briefing.area
        links = {name: load_link(name) for name in names.list_links()}
        if not needs_relay_channel(scenario):  # This run's channel cannot flood.
            links = {name: link for name, link in links.items() if not link.relay}
        payload_bytes = spec.token.size + scenario.token_mac_bytes
        self.overrides = OperatorOverrides(
            scenario.vehicles, {name: link for name, link in links.items() if link.can_carry(payload_bytes)}
        )
        self.page = render_page(
            "live.html",
            (*MAP_SCRIPTS, "live.js"),
            {"config": map_data.serialize_config(scenario, self._area, spec.decision_s, spec.token)},
            plots=False,
            scenario=scenario,
            backend=backend,
            links=self.overrides.links,
        )
        self.last_poll_time = -math.inf
        self.result_delivered = threading.Event()
        self._shape = scenario.vehicles, len(spec.token.bits)
        self._pending_flushes: deque[list[Entry]] = deque()
        self._batches: list[orjson.Fragment] = []
        self._measures: dict[str, float | None] = {}
        self._result: dict[str, str] | None = None
        self._lock = threading.Lock()

    def append_entries(self, entries: list[Entry]) -> None:
        """Queue the entries of one flush. Use it as the `Recorder.listener`."""
        self._pending_flushes.append([entry for entry in entries if entry[0] in TOPICS])

    def wrap_progress(self, progress: Progress | None) -> Progress:
        """Return a callback that stores the current measures for the page, and then calls `progress`."""

        def report_status(status: RunStatus) -> None:
            self._measures = serialize_metrics({name: float(values[0]) for name, values in status.measures.items()})
            if progress:
                progress(status)

        return report_status

    def set_result(self, result: Result) -> None:
        reason = result.error or "; ".join(result.missed) or "Every expectation held"
        self._measures = result.measures
        self._result = {"verdict": result.verdict, "text": f"{reason}. For the full report: hil report {result.folder}"}

    def get_updates(self, after: int) -> dict[str, Any]:
        """Return the batches from index `after` on, with the current measures, result and overrides."""
        with self._lock:
            # The result is read first, so that it never comes before the last batch.
            self.last_poll_time = time.monotonic()
            result = self._result
            entries = [entry for _ in range(len(self._pending_flushes)) for entry in self._pending_flushes.popleft()]
            if entries:
                history = build_history(
                    ((topic, tick, orjson.loads(data)) for topic, tick, data in entries), *self._shape
                )
                self._batches.append(orjson.Fragment(to_json(map_data.serialize_history(history, self._area))))
            batches = self._batches[after:]
        controls = {**self.overrides.requested._asdict(), "disabledReason": self.overrides.disabled_reason}
        return {"batches": batches, "measures": self._measures, "result": result, **controls}
