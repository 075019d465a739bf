"""The scale of the heuristic transmit logits. This module does not import Numba."""

MASKED = -1e4
"""The logit of a choice that is not available."""
NEWS_LOGIT = 4.0
"""The base logit of a message that reports a change."""
IDLE_LOGIT = -6.0
"""The logit when there is nothing to report."""

# The logit of a retransmission is the logarithm of the seconds since the last one, within these limits.
MIN_WAIT_S = 0.01
MAX_REPEAT_LOGIT = NEWS_LOGIT - 0.5
