"""The event trigger that decides when a scripted policy transmits."""

from typing import Any

from hil.tasks.spec import Common


def should_transmit(observations: Any, repeat_rounds: int) -> Any:
    """Transmit on a change, and repeat periodically while `Common.BUSY` is set, since a sender cannot detect a loss.

    Args:
        observations: A NumPy or torch array, [..., observation column], so that exported graphs can share this
            rule.
        repeat_rounds: Decisions between two repeats.

    Returns:
        Whether each agent transmits, [...].
    """
    is_repeat_due = observations[..., Common.ROUNDS_SINCE_NEWS.value] % repeat_rounds == 0
    return (observations[..., Common.NEWS.value] > 0) | (is_repeat_due & (observations[..., Common.BUSY.value] > 0))
