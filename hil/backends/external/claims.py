"""Checks the findings and drops that programs report against the task's true sites. They do not change the score."""

import math
from collections import Counter
from collections.abc import Sequence

from hil.recording.sites import Site

FINDING_RADIUS_M = 10.0
DROP_RADIUS_M = 12.0
_FALSE_KINDS = ("decoy", "withdrawn order")
_DETECTED_STATES = ("open", "done", "missed")


class ClaimChecker:
    def __init__(self) -> None:
        self._site_indices: dict[str, set[int]] = {"findings": set(), "drops": set()}
        self._false_counts: Counter[str] = Counter()

    def check_finding(self, position_m: Sequence[float], sites: Sequence[Site]) -> None:
        self._check_claim("findings", position_m, FINDING_RADIUS_M, sites)

    def check_drop(self, position_m: Sequence[float], sites: Sequence[Site]) -> None:
        self._check_claim("drops", position_m, DROP_RADIUS_M, sites)

    def compute_metrics(self) -> dict[str, float]:
        """A site counts once, however often it is claimed."""
        metrics: dict[str, float] = {}
        for kind, site_indices in self._site_indices.items():
            metrics[f"true_{kind}"] = len(site_indices)
            metrics[f"false_{kind}"] = self._false_counts[kind]
        return metrics

    def _check_claim(self, kind: str, position_m: Sequence[float], radius_m: float, sites: Sequence[Site]) -> None:
        candidates = [
            (distance_m, index)
            for index, site in enumerate(sites)
            if site.state in _DETECTED_STATES
            and site.kind not in _FALSE_KINDS
            and (distance_m := math.dist(site.position_m, position_m)) <= radius_m
        ]
        if candidates:
            _, nearest_index = min(candidates)
            self._site_indices[kind].add(nearest_index)
        else:
            self._false_counts[kind] += 1
