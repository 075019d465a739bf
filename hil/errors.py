"""The errors that users see: `InputError`, and `InvalidRunError` with its subclasses.

A message names a Python parameter as "`out=`", or with a value as "`backend='field'`". The CLI prints those as "--out"
and "--backend field". The notation is plain text, so it survives pickling, JSON and inclusion in another message.
"""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path


class InputError(Exception):
    """Bad input. The message names the file, the field and the fix. Exit status 2."""


class InvalidRunError(Exception):
    """The testbed cannot give a trustworthy result. Exit status 3."""


class BrokerUnreachableError(InvalidRunError):
    """The MQTT broker could not be started, reached or logged in to."""


class BrokerLostError(InvalidRunError):
    """The MQTT broker disconnected or stopped responding, and no scenario event caused that."""


class AutopilotRefusedError(InvalidRunError):
    """An autopilot refused to arm, take off or land."""


class NoEffectError(InvalidRunError):
    """A scripted event had no observed effect, so the run did not test it."""


class TimedOutError(InvalidRunError):
    """A run of a suite exceeded the suite's timeout."""


class DiskFullError(InvalidRunError):
    """A suite stopped because its output could not be written."""


class WorkerLostError(InvalidRunError):
    """A worker process that hosts vehicles exited or stopped responding."""


class TooSlowError(InvalidRunError):
    """The simulation could not keep up with the wall clock, which the user's own agent programs follow."""


class NoGoError(InvalidRunError):
    """A vehicle of a fleet did not pass its preflight. Nothing was armed."""


class FleetFailedError(InvalidRunError):
    """A vehicle, an agent or a link to an autopilot failed once the fleet had started."""


class NotObservedError(InvalidRunError):
    """A vehicle of a fleet was not observed until it disarmed, so the run cannot show that it was safe."""


def format_error(error: BaseException) -> str:
    """Return text such as `BrokerLost: the cause`, so that scripts can match on the first word."""
    return f"{type(error).__name__.removesuffix('Error')}: {error}"


@contextlib.contextmanager
def wrap_user_errors(path: Path | str) -> Iterator[None]:
    """Re-raise any exception as an `InputError` that names the innermost traceback line in the file `path`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else path
        raise InputError(f"{location}: {error!r}") from error
