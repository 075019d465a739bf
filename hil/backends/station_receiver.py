"""Decodes the reports in the tokens that reach the ground station."""

from collections.abc import Callable, Sequence

import numpy as np

from firmware_bridge.arrays import Float32Array, FloatArray, IntArray
from hil.link.codec import FLOAT_BITS, STAMP_BITS
from hil.policy.interface import Terms
from hil.policy.reporting import check_report_field
from hil.policy.scripted.parts import Scale
from hil.tasks.spec import Briefing


class StationReceiver:
    """Without a ground station no token reaches it, and it does nothing."""

    def __init__(
        self, briefing: Briefing, terms: Terms, on_reports: Callable[[IntArray, IntArray, FloatArray], None]
    ) -> None:
        """
        Args:
            briefing: The task and its scenario.
            terms: The policy's terms.
            on_reports: `EpisodeMonitor.receive_reports`.

        Raises:
            InputError: The scenario has a ground station, and `terms` has no `report_field`.
        """
        check_report_field(briefing.scenario, terms, "this policy")
        self._area = briefing.area
        self._mac_bytes = briefing.scenario.token_mac_bytes
        self._token_format = terms.token
        self._report_field = terms.report_field or 0
        self._on_reports = on_reports

    def receive_tokens(self, worlds: IntArray, origins: IntArray, tokens: Float32Array) -> None:
        """Pass on the reports in `tokens`, [token, field]. `worlds` and `origins` are indices, [token]."""
        has_report = tokens[:, self._report_field] != 0
        if not has_report.any():
            return
        reach = self._area.map_reach
        coordinates = []
        for field in (self._report_field + 1, self._report_field + 2):
            bits = self._token_format.bits[field]
            codes = tokens[has_report, field]
            coordinates.append(codes if bits == FLOAT_BITS else Scale(-reach, reach, bits).unpack(codes))
        self._on_reports(worlds[has_report], origins[has_report], self._area.from_map(np.column_stack(coordinates)))

    def receive_payloads(self, messages: Sequence[tuple[int, bytes]]) -> None:
        """As `receive_tokens`, for world 0. Each message is its origin's index and an encoded token."""
        if messages:
            origins, payloads = zip(*messages, strict=True)
            bodies = (payload[: len(payload) - self._mac_bytes] for payload in payloads)
            tokens = [self._token_format.decode(body, current_round=2**STAMP_BITS).values for body in bodies]
            self.receive_tokens(np.zeros(len(origins), np.int64), np.array(origins), np.array(tokens))
