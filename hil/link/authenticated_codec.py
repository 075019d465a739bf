"""Encodes and decodes one run's tokens, with optional authentication."""

import hmac
from dataclasses import dataclass, field

from hil.link.codec import BadTokenError, Token, TokenFormat


@dataclass(frozen=True)
class AuthenticatedCodec:
    """With `mac_bytes`, each token ends in a truncated HMAC-SHA256 under the run's secret key.

    The tag covers the whole round number, so a token replayed after its 10-bit stamp has wrapped is also rejected.
    """

    token_format: TokenFormat
    mac_bytes: int = 0
    key: bytes = field(default=b"", repr=False)

    def encode(self, token: Token) -> bytes:
        body = self.token_format.encode(token)
        return body + self._compute_tag(body, token.round)

    def decode(self, data: bytes, sender: int | None, current_round: int) -> Token:
        """Decode and verify a token. `sender` is the origin that the transport reports. Raises BadTokenError."""
        body_size = max(len(data) - self.mac_bytes, 0)
        body = data[:body_size]
        tag = data[body_size:]
        token = self.token_format.decode(body, current_round)
        if token.sender != sender:
            raise BadTokenError(f"the header names sender {token.sender}, but the transport reports {sender}")
        if not hmac.compare_digest(tag, self._compute_tag(body, token.round)):
            raise BadTokenError("the authentication tag does not match")
        return token

    def _compute_tag(self, body: bytes, round_index: int) -> bytes:
        if not self.mac_bytes:
            return b""
        return hmac.digest(self.key, round_index.to_bytes(8) + body, "sha256")[: self.mac_bytes]
