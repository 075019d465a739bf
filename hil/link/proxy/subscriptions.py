"""The topic filters that the broker has granted on one connection."""

from paho.mqtt.client import topic_matches_sub

from hil.link.proxy.packets import NO_LOCAL_FLAG, strip_share_prefix

MAX_PENDING_REQUESTS = 1000


class Subscriptions:
    def __init__(self) -> None:
        self.has_granted_request = False
        """Whether the broker has granted every filter of at least one SUBSCRIBE."""
        self._no_local_by_filter: dict[str, bool] = {}
        self._pending_requests: dict[int, list[tuple[str, int]]] = {}

    def add_request(self, packet_id: int, filters: list[tuple[str, int]]) -> None:
        if len(self._pending_requests) < MAX_PENDING_REQUESTS:
            self._pending_requests[packet_id] = filters

    def apply_grants(self, packet_id: int, grants: list[bool]) -> None:
        """Apply a SUBACK. A broker may answer requests in any order, and may refuse any filter."""
        requested = self._pending_requests.pop(packet_id, ())
        for (topic_filter, options), is_granted in zip(requested, grants, strict=False):
            if topic_filter and is_granted:
                self._no_local_by_filter[topic_filter] = bool(options & NO_LOCAL_FLAG)
        self.has_granted_request |= all(grants)

    def remove_filters(self, topic_filters: set[str]) -> None:
        for topic_filter in topic_filters:
            self._no_local_by_filter.pop(topic_filter, None)
        # A pending filter is set to "" and not deleted, because SUBACK reason codes are matched by index.
        for requested in self._pending_requests.values():
            requested[:] = [("" if name in topic_filters else name, options) for name, options in requested]

    def count_matches(self, topic: str, is_own_message: bool) -> int:
        return sum(
            not (no_local and is_own_message) and topic_matches_sub(strip_share_prefix(topic_filter), topic)
            for topic_filter, no_local in self._no_local_by_filter.items()
        )
