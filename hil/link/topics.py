"""A run's MQTT client ids and topics."""

import secrets
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Topics:
    """`run_id` is random, which isolates runs that share a broker. It contains no user-supplied text."""

    run_id: str = field(default_factory=lambda: secrets.token_hex(6))

    def get_client_id(self, vehicle: int) -> str:
        return f"hil{self.run_id}v{vehicle + 1}"

    def get_topic(self, vehicle: int) -> str:
        return f"swarm-hil/{self.run_id}/{vehicle + 1}"
