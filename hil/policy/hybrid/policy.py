"""Runs bundles whose graphs take target table features."""

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, IntArray
from hil.onboard.inbox_view import Heard
from hil.policy.hybrid.feature_extractor import TargetFeatureExtractor
from hil.policy.network import NetworkPolicy


class TargetTablePolicy(NetworkPolicy):
    """Feeds the graphs from a target table, and maps the indices that they output to tokens and goals.

    The table runs as compiled code, since it costs ten times as much inside a graph.
    """

    def begin(self, vehicles: IntArray) -> None:
        super().begin(vehicles)
        assert self._bundle_spec.board
        self._feature_extractor = TargetFeatureExtractor(
            self._task, self._bundle_spec.board, self.terms.decision_s, len(vehicles)
        )

    def speak(self, observations: Float32Array, heard: Heard | None = None) -> tuple[BoolArray, Float32Array]:
        outputs = self._steps["speak"](self._feature_extractor.build_message_candidates(observations))
        sending, tokens = self._parse_message_outputs(outputs)
        self._feature_extractor.record_transmission(
            sending, self._get_output(outputs, "subject", sending.shape, np.int64)
        )
        return sending, tokens

    def act(self, observations: Float32Array, heard: Heard) -> Float32Array:
        if "read" in self._steps:
            assert self._bundle_spec.board
            shape = *heard.mask.shape, len(self._bundle_spec.board.fields.bits)
            fields = self._get_output(self._steps["read"]({"tokens": heard.tokens}), "fields", shape)
            heard = heard._replace(tokens=np.concatenate((fields, heard.tokens), -1))
        outputs = self._steps["act"](self._feature_extractor.build_actor_input(observations, heard))
        self.attention = self._get_output(outputs, "attention", heard.mask.shape)
        return self._feature_extractor.record_actions(
            self._get_output(outputs, "choice", (len(observations),), np.int64)
        )
