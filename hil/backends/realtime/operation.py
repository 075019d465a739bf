"""The fleet and the options of a `bench` or `field` run."""

from dataclasses import dataclass
from typing import Literal

from hil.config.fleets import FleetFile


@dataclass(frozen=True)
class FleetOperation:
    source: FleetFile
    backend: Literal["bench", "field"]
    shadow: bool = False
    may_set_parameters: bool = False
