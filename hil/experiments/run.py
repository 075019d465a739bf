"""One run, from a scenario to a verdict and a run directory."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from firmware_bridge.errors import BridgeError
from hil.backends.base import RunOptions, choose_backend, get_backend
from hil.backends.realtime.consent import Consent
from hil.config.run_config import RunConfig, load_run_config
from hil.errors import InputError, InvalidRunError, NoEffectError, format_error
from hil.experiments.fleets import resolve_fleet_run
from hil.experiments.monitoring import Live, check_monitoring, open_live_view, resolve_station_address
from hil.experiments.results import make_result, write_invalid_result
from hil.link.address import BrokerAddress
from hil.link.channel.records import DELIVERY_STATUS_NAMES
from hil.recording.directory import create_output_directory
from hil.recording.mcap_writer import Entry
from hil.recording.outcome import Outcome, Progress
from hil.recording.recorder import Recorder
from hil.recording.result import RECORDING_FILE, SCENARIO_FILE, Result
from hil.scenario.loading import dump_yaml
from hil.scenario.strict import check_range

_DEFAULT_OPTIONS = RunOptions()


def run(
    scenario: str | Path,
    *,
    backend: str | None = None,
    policy: str | Path | None = None,
    policy_arguments: Mapping[str, Any] | None = None,
    agent: str | None = None,
    link: str | Path | None = None,
    vehicles: int | None = None,
    seed: int | None = None,
    area: str | Path | None = None,
    terrain: str | Path | None = None,
    broker: str | None = None,
    broker_ca: str | Path | None = None,
    speed: float | None = None,
    out: str | Path | None = None,
    live: Live = False,
    live_port: int = 0,
    qgc: str | None = None,
    ulog: bool = False,
    fleet: str | Path | None = None,
    consent: Consent | None = None,
    shadow: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Fly one scenario, and write its run directory.

    Args:
        scenario: A built-in name or a YAML file.
        backend: `fast`, `builtin`, `sitl`, `bench` or `field`. None is `sitl` if PX4 is installed, else `builtin`.
        policy: A built-in name, a bundle directory or `file.py:Class`. Replaces the scenario's, as do the next five.
        agent: The command of your own program, which is started for each vehicle in place of a policy.
        link: A built-in name or a link profile file.
        vehicles: The number of vehicles, 1 to 64.
        seed: Determines the world, the noise and the link's losses.
        area: A map file, which also replaces the origin, fence, sites and no-fly zones.
        terrain: An elevation file, or `level`. Replaces the scenario's.
        policy_arguments: Keyword arguments for a policy class. They replace the scenario's of the same names.
        broker: An `mqtt://` or `mqtts://` URL. None starts a broker for this run.
        broker_ca: The certificate authority file for an `mqtts://` broker.
        speed: Simulated seconds for each wall second. None is as fast as possible, or 1 with `live`, `qgc` or an
            `agent` that does not answer ticks.
        out: The run directory, which must be new or empty. None creates one under `runs/`.
        live: Serve the live view. Its address is passed to `live` if that is a function, and is otherwise printed.
        live_port: The live view's TCP port on 127.0.0.1. 0 is any free port.
        qgc: `HOST:PORT` of a ground control station that gets the telemetry over UDP.
        ulog: Keep PX4's own logs in the run directory.
        fleet: For `bench` and `field`: a built-in name or a fleet file.
        consent: For `bench` and `field`: what the operator has agreed to.
        shadow: For `field`: pilots fly, and the policy's setpoints are only recorded.
        progress: Is called with a `RunStatus` as the run advances.

    Returns:
        The contents of `result.json`. A failure of the testbed gives the verdict `invalid`.

    Raises:
        InputError: An argument or a file is invalid.
    """
    overrides = {
        "policy": policy,
        "policy_arguments": policy_arguments,
        "agent": agent,
        "link": link,
        "vehicles": vehicles,
        "seed": seed,
        "area": area,
        "terrain": terrain,
    }
    fleet_operation = None
    if fleet is not None:
        arguments = {**overrides, "speed": speed, "broker": broker}
        run_config, fleet_operation = resolve_fleet_run(
            scenario, fleet, backend, arguments, consent or Consent(), shadow
        )
        backend = fleet_operation.backend
    elif shadow:
        raise InputError("`shadow=`: needs `backend='field'` and `fleet=`. Add them")
    else:
        run_config = load_run_config(scenario, overrides)
        backend = choose_backend(backend)
    get_backend(backend).check_agent(run_config.scenario.agent)
    if run_config.has_agent and (broker or (ulog and fleet)):
        parameter = "broker" if broker else "ulog"
        raise InputError(f"`{parameter}=`: does not work with an agent program on {backend}. Leave it out")
    if speed is not None:
        check_range("`speed=`", speed, 0.01, 10_000)
    if get_backend(backend).is_batched and (broker or speed):
        raise InputError(f"`backend=`: {backend} uses no broker and no wall clock. Leave out `broker=` and `speed=`")
    broker_address = BrokerAddress.parse(broker or "", broker_ca) if broker or broker_ca else None
    check_monitoring(get_backend(backend), live, live_port, qgc, ulog)
    options = RunOptions(
        broker=broker_address,
        speed=speed or (1.0 if live or qgc else None),
        progress=progress,
        station_address=resolve_station_address(qgc) if qgc else None,
        record_ulog=ulog,
        fleet_operation=fleet_operation,
    )
    if not live:
        return execute_run(run_config, backend, create_output_directory(out, run_config.scenario.name), options)
    with open_live_view(run_config, get_backend(backend), live, live_port) as view:
        options = replace(options, overrides=view.overrides, progress=view.wrap_progress(progress))
        directory = create_output_directory(out, run_config.scenario.name)
        result = execute_run(run_config, backend, directory, options, view.append_entries)
        view.set_result(result)
    return result


def execute_run(
    run_config: RunConfig,
    backend: str,
    directory: Path,
    options: RunOptions = _DEFAULT_OPTIONS,
    listener: Callable[[list[Entry]], None] | None = None,
) -> Result:
    """Fly `run_config` on `backend`, and fill the empty `directory`. `listener` is given each recorded chunk."""

    def write_result(outcome: Outcome, error: str | None = None) -> Result:
        result = make_result(run_config, backend, directory, outcome, error)
        result.write(directory)
        return result

    try:
        # Exclusive creation settles a race between two runs for one directory.
        with (directory / SCENARIO_FILE).open("x", encoding="utf-8") as file:
            file.write(dump_yaml(run_config.dump_scenario()))
    except OSError as error:
        raise InputError(f"`out=`: cannot write to {directory}: {error.strerror}. Name another directory") from error
    write_result(Outcome(), "Interrupted: the run did not finish")  # This remains if the process is killed.
    try:
        recorder = Recorder(directory / RECORDING_FILE, DELIVERY_STATUS_NAMES, run_config.scenario)
        with contextlib.closing(recorder):
            recorder.listener = listener
            options = replace(options, on_interrupt=write_result)
            outcome = get_backend(backend).run_episode(run_config, options, recorder, directory)
    except (BridgeError, InvalidRunError, OSError) as error:
        return write_invalid_result(run_config, backend, directory, error)
    if outcome.without_effect:
        return write_result(outcome, format_error(NoEffectError("; ".join(outcome.without_effect))))
    return write_result(outcome)
