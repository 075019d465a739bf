"""Matches the broker's copies of a message with the transmission that was billed for it."""

from collections import deque
from dataclasses import dataclass, field

from hil.link.proxy.packets import Publish
from hil.link.proxy.session import Session

type _Key = tuple[Session, int, bool]
"""The receiver, the hash of topic and payload, and whether the entry is for a first copy."""


@dataclass(slots=True, eq=False)
class Delivery:
    """One message for one receiver. A copy is forwarded when both it and the channel's outcome are available."""

    session: Session
    is_to_broker: bool = False
    copies: list[Publish] = field(default_factory=list)
    outcome: tuple[int, float] | None = None
    """The delivery status, and the relative position of the corrupted bit (negative for none)."""


@dataclass(slots=True, eq=False)
class _Expectation:
    key: _Key
    delivery: Delivery
    remaining_count: int


class CopyMatcher:
    """A broker may send one copy for each matching filter of a client, or one in total. All share one delivery."""

    def __init__(self) -> None:
        self._expectations: dict[_Key, deque[_Expectation]] = {}
        self._deadlines: dict[int, deque[tuple[int, _Expectation]]] = {}
        """One queue for each timeout value, so that each is sorted."""

    def expect_copies(
        self, delivery: Delivery, publish: Publish, count: int, now: int, timeout: int, *, is_first_copy: bool
    ) -> None:
        """Assign the next `count` copies of `publish` to `delivery`, for `timeout` nanoseconds from `now`."""
        if count > 0:
            key = delivery.session, hash((publish.topic, publish.payload)), is_first_copy
            expectation = _Expectation(key, delivery, count)
            self._expectations.setdefault(key, deque()).append(expectation)
            self._deadlines.setdefault(timeout, deque()).append((now + timeout, expectation))

    def match_copy(self, session: Session, publish: Publish, now: int) -> Delivery | None:
        """Deliveries without a copy take precedence, because an identical message may be published repeatedly."""
        self.remove_expired(now)
        content_hash = hash((publish.topic, publish.payload))
        for is_first_copy in (True, False):
            if expectations := self._expectations.get((session, content_hash, is_first_copy)):
                expectation = expectations[0]
                expectation.remaining_count -= 1
                if not expectation.remaining_count:
                    self._remove_expectation(expectation)
                return expectation.delivery
        return None

    def remove_expired(self, now: int) -> None:
        for deadlines in self._deadlines.values():
            while deadlines and (deadlines[0][0] < now or not deadlines[0][1].remaining_count):
                _, expectation = deadlines.popleft()
                if expectation.remaining_count:
                    self._remove_expectation(expectation)

    def _remove_expectation(self, expectation: _Expectation) -> None:
        expectations = self._expectations[expectation.key]
        expectations.remove(expectation)
        if not expectations:
            del self._expectations[expectation.key]
