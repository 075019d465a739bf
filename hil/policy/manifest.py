"""The schema of `manifest.json`. A bundle is a directory with this manifest, `speak.onnx` and `act.onnx`."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hil.errors import InputError
from hil.link.codec import FLOAT_BITS, MAX_CODE_BITS, TokenFormat
from hil.onboard.action_types import ActionType
from hil.policy.interface import Terms
from hil.scenario.loading import read_bytes, read_yaml
from hil.scenario.strict import Count, DecisionPeriod, Number, Strict
from hil.scenario.validation import validate_fields

MANIFEST = "manifest.json"
MAX_GRAPH_BYTES = 500_000_000


def _validate_field_bits(bits: int) -> int:
    if not (1 <= bits <= MAX_CODE_BITS or bits == FLOAT_BITS):
        raise ValueError(f"should be 1 to {MAX_CODE_BITS}, or {FLOAT_BITS} for a float")
    return bits


def _make_optional_field(default: Any) -> Any:
    """A field that is not stored at its default, so that a bundle which does not use it has no such key."""
    return Field(default=default, exclude_if=lambda value: value == default)


class TermsFields(Strict):
    """The stored form of `Terms`, with the limits of each field."""

    decision_s: DecisionPeriod
    max_age_s: Number = Field(ge=0, le=100)
    token_bits: list[Annotated[Count, AfterValidator(_validate_field_bits)]] = Field(max_length=4096)
    length_field: Count | None = _make_optional_field(None)
    destination_field: Count | None = _make_optional_field(None)
    action: ActionType = _make_optional_field("goal")
    speak_sees_inbox: bool = _make_optional_field(False)
    report_field: Count | None = _make_optional_field(None)

    @model_validator(mode="after")
    def _validate_report_field(self) -> Self:
        if self.report_field is not None and not 0 <= self.report_field <= len(self.token_bits) - 3:
            raise ValueError("report_field: should be the index, from 0, of a field that north and east follow")
        return self

    @model_validator(mode="after")
    def _validate_token_fields(self) -> Self:
        for name, index in (("length_field", self.length_field), ("destination_field", self.destination_field)):
            if index is not None and not (0 <= index < len(self.token_bits) and self.token_bits[index] != FLOAT_BITS):
                raise ValueError(f"{name}: should be the index, from 0, of an integer field of the token")
        if self.length_field is None:
            return self
        if self.destination_field is not None and self.destination_field >= self.length_field:
            raise ValueError("destination_field: should be before length_field, so that it is always sent")
        max_length = self.terms.token.max_length
        if self.token_bits[self.length_field] < max_length.bit_length():
            raise ValueError(
                f"length_field: needs {max_length.bit_length()} bits to count the {max_length} fields after it"
            )
        return self

    @staticmethod
    def dump_terms(terms: Terms) -> dict[str, Any]:
        return {
            "token_bits": list(terms.token.bits),
            "decision_s": terms.decision_s,
            "max_age_s": terms.max_age_s,
            "length_field": terms.token.length_field,
            "destination_field": terms.token.destination_field,
            "action": terms.action,
            "speak_sees_inbox": terms.speak_sees_inbox,
            "report_field": terms.report_field,
        }

    @property
    def terms(self) -> Terms:
        token_format = TokenFormat(tuple(self.token_bits), self.length_field, self.destination_field)
        return Terms(
            token_format, self.decision_s, self.max_age_s, self.action, self.speak_sees_inbox, self.report_field
        )


FieldBits = Annotated[Count, Field(ge=1, le=16)]


class EngineeredFields(Strict):
    """Bit widths of the token fields that describe one target. Only tasks that give notices have them."""

    place: FieldBits = 7
    """For each of the two position fields, north and east."""
    need: Count = Field(default=3, ge=1, le=4)
    """The number of vehicles that the target requires."""
    claim: Count = Field(default=4, ge=3, le=16)
    """Whether the sender claims the target, and its distance from it."""
    staleness: Count = Field(default=2, ge=2, le=16)
    """The time since the target was last observed."""
    deadline: Count = Field(default=0, ge=0, le=16)
    """The time to the target's deadline. 0 omits the field."""
    sent: Literal["packed", "floats", "never"] = "packed"
    """With `never`, the receiver's `read` graph decodes the fields from the token's learned values."""

    @property
    def bits(self) -> tuple[int, ...]:
        return tuple(filter(None, (self.place, self.place, self.need, self.claim, self.staleness, self.deadline)))


class TargetTableSpec(Strict):
    """The version, slot count (`places`) and token fields of `hil.onboard.target_table`."""

    version: Literal[1] = 1
    places: Count = Field(ge=1, le=64)
    fields: EngineeredFields


class BundleSpec(TermsFields):
    """Everything that determines the inputs and outputs of a bundle's graphs."""

    state_size: Count = Field(default=0, ge=0, le=100_000)
    board: TargetTableSpec | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.board and "read" not in self.steps and len(self.token_bits) < len(self.board.fields.bits):
            raise ValueError("token_bits: should start with the bit widths of board.fields")
        if self.board and self.terms != Terms(TokenFormat(tuple(self.token_bits)), self.decision_s, self.max_age_s):
            raise ValueError("board: excludes action, speak_sees_inbox, length_field and destination_field")
        return self

    @property
    def steps(self) -> tuple[str, ...]:
        """The graph names. `read` decodes the engineered fields from a token that holds only learned values."""
        if self.board and self.board.fields.sent == "never":
            return ("speak", "act", "read")
        return ("speak", "act")


class Manifest(BundleSpec):
    """A `BundleSpec` with its task, the SHA-256 of each graph file, and its provenance (`made_by`)."""

    format_version: Literal[1]
    task: str
    task_version: Count
    sha256: dict[str, str]
    made_by: dict[str, Any] = {}


def hash_graphs(directory: Path, bundle_spec: BundleSpec) -> dict[str, str]:
    """Return the SHA-256 hex digest of each graph in `directory`, by file name."""
    paths = (directory / f"{step}.onnx" for step in bundle_spec.steps)
    return {path.name: hashlib.sha256(read_bytes(path, MAX_GRAPH_BYTES)).hexdigest() for path in paths}


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the bundle in `directory`, and verify the hash of each graph."""
    path = directory / MANIFEST
    manifest = validate_fields(Manifest, read_yaml(path), path)
    for name, digest in hash_graphs(directory, manifest).items():
        if manifest.sha256.get(name) != digest:
            raise InputError(f"{path}: sha256: does not match {name}. Copy or export the bundle again")
    return manifest
