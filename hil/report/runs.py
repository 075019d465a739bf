"""Opens a run directory as untrusted input: no file or code that it refers to is loaded."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from hil.config.compatibility import check_shapes
from hil.errors import InputError
from hil.link.codec import TokenFormat
from hil.recording.reader import read_messages
from hil.recording.result import RECORDING_FILE, RESULT_FILE, SCENARIO_FILE, Result
from hil.report.history import TOPICS, History, build_history
from hil.scenario.area import Area
from hil.scenario.loading import read_json_object, read_yaml
from hil.scenario.schema import Scenario
from hil.scenario.terrain import LEVEL_TERRAIN, Terrain, build_terrain
from hil.scenario.validation import validate_fields

MAX_SUMMARY_BYTES = 200_000_000
MAX_DECISION_PAIRS = 30_000_000  # 64 vehicles that decide each second for two hours.


@dataclass(frozen=True)
class Run:
    directory: Path
    result: Result
    scenario: Scenario
    area: Area
    terrain: Terrain = LEVEL_TERRAIN

    @property
    def recording(self) -> Path:
        return self.directory / RECORDING_FILE

    @property
    def token_format(self) -> TokenFormat:
        return TokenFormat(tuple(self.result.token_bits), self.result.length_field, self.result.destination_field)


def read_json[Model: BaseModel](model: type[Model], path: Path) -> Model:
    """Parse the JSON file at `path` as `model`. Raises InputError that names the file and the invalid field."""
    document = read_json_object(path, MAX_SUMMARY_BYTES, "Copy it again, as hil wrote it")
    return validate_fields(model, document, path)


def open_run(directory: str | Path) -> Run:
    """Load and validate the result and the resolved scenario in `directory`. The recording is not read."""
    directory = Path(directory)
    if not (directory / RESULT_FILE).is_file():
        raise InputError(f"{directory}: has no {RESULT_FILE}. Name the directory that hil run wrote")
    result = read_json(Result, directory / RESULT_FILE)
    path = directory / SCENARIO_FILE
    scenario = validate_fields(Scenario, read_yaml(path), path)
    if isinstance(scenario.area, str) or scenario.vehicles != result.vehicles:
        raise InputError(f"{path}: is not the resolved scenario of this run. Restore the one that hil run wrote")
    check_shapes(scenario, path)
    area = Area.from_scenario(scenario)
    return Run(directory, result, scenario, area, build_terrain(scenario, area, path))


@contextlib.contextmanager
def wrap_recording_errors(recording: Path) -> Iterator[None]:
    """Convert the errors that parsing a malformed message raises into an InputError that names `recording`."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{recording}: has a message that does not fit this run ({error!r}). Copy it again") from error


def read_history(run: Run) -> History:
    """Read the recording into arrays. The history is empty if the run failed before recording began."""
    result = run.result
    pair_count = run.scenario.duration_s / result.decision_s * result.vehicles**2
    if pair_count > MAX_DECISION_PAIRS:
        raise InputError(
            f"{run.directory}: decisions times vehicles squared is {pair_count:,.0f}, past the limit of "
            f"{MAX_DECISION_PAIRS:,}. Record a shorter run, or read the recording with hil.recording.reader"
        )
    has_no_recording = result.verdict == "invalid" and not (run.recording.exists() and run.recording.stat().st_size)
    with wrap_recording_errors(run.recording):
        return build_history(
            [] if has_no_recording else read_messages(run.recording, TOPICS), result.vehicles, len(result.token_bits)
        )
