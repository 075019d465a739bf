"""`hil replay`: feeds recorded observations and inboxes to a policy, and compares the actions."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge.arrays import BoolArray, Float32Array, FloatArray, IntArray
from hil.backends.base import get_backend
from hil.config.policies import PolicySource, find_policy, list_policy_names
from hil.config.run_config import build_briefing
from hil.config.tasks import find_task
from hil.errors import InputError
from hil.link.channel.records import DeliveryStatus
from hil.onboard.action_types import ACTION_COLUMNS, count_extra_observations, is_velocity_action
from hil.onboard.inbox import Inbox
from hil.onboard.inbox_view import Heard, call_speak
from hil.policy.manifest import MANIFEST
from hil.recording.reader import is_complete, read_messages
from hil.recording.result import RESULT_FILE, SCENARIO_FILE
from hil.recording.topics import get_decision_mask
from hil.report.history import parse_deliveries
from hil.report.runs import Run, open_run, wrap_recording_errors
from hil.scenario.timeline import to_ticks
from hil.tasks.spec import Briefing

ACTION_TOLERANCE = 1e-5


class _HeldTokens(NamedTuple):
    """One entry for each token that an inbox held."""

    receivers: IntArray
    senders: IntArray
    stamps: IntArray
    tokens: Float32Array


class _Decision(NamedTuple):
    decision_index: int
    decided: BoolArray
    observations: Float32Array
    actions: Float32Array
    held: _HeldTokens
    held_before_speak: _HeldTokens | None
    """None unless the recorded policy's `speak` saw the inbox."""
    misstamped_count: int


def replay(
    folder: str | Path,
    policy: str | Path | None = None,
    *,
    policy_arguments: Mapping[str, Any] | None = None,
    task: str | None = None,
) -> dict[str, Any]:
    """Feed a recording to a policy, and compare its actions with the recorded ones.

    The replay is open-loop: the policy's actions and messages do not change its later inputs.

    Args:
        folder: The directory of a run.
        policy: A built-in policy's name, a bundle directory or `file.py:Class`. The default is the recorded policy,
            if that is built in or a bundle. Recorded tokens that `policy` cannot decode are masked.
        policy_arguments: Keyword arguments for a policy class. The recorded ones apply too, if the policy has the
            recorded one's name, or its file name and class.
        task: The run's task as `file.py:NAME`, if it is a file. One that the run directory names is never executed.

    Returns:
        The document that `hil replay --json` prints. `decisions` counts the decisions of all vehicles,
        `max_action_difference` is in the action's units, and `partings` lists the intervals of divergence.
        `verdict` is "fail" if the recorded policy diverges from its own recording or a token has a wrong stamp.

    Raises:
        InputError: The run is unreadable, has no decision or has another task version, or the policy is not found.
    """
    run = open_run(folder)
    result = run.result
    if result.agent:
        raise InputError(f"{folder}: an agent program flew it, so it has no decisions. Name a policy's run")
    briefing = _load_briefing(run, task)
    has_recorded_name = policy is None or Path(policy).name == Path(result.policy).name
    recorded_arguments = result.policy_arguments if has_recorded_name else {}
    briefing = briefing.with_policy_arguments({**recorded_arguments, **(policy_arguments or {})})
    source = _find_replay_policy(run, briefing, policy)
    if source.terms.action != result.action:
        raise InputError(
            f"`policy=`: {source.name} has {source.terms.action} actions, and the recording has {result.action} "
            "actions, so they cannot be compared. Name another policy"
        )
    can_decode = (source.terms.token, source.terms.decision_s) == (run.token_format, result.decision_s)
    # Batch the vehicles as the run did: rounding can depend on the batch size, and change a discrete choice.
    batch_count = 1 if get_backend(result.backend).is_batched else result.vehicles
    policy_batches = [
        (vehicle_indices, source.create_policy(briefing))
        for vehicle_indices in np.split(np.arange(result.vehicles), batch_count)
    ]
    for vehicle_indices, instance in policy_batches:
        instance.begin(vehicle_indices)

    decision_indices = []
    action_errors = []
    decision_count = 0
    held_token_count = 0
    misstamped_count = 0
    previously_held = None
    for decision in _read_decisions(run, briefing):
        speak_inbox = _rebuild_inbox(decision, decision.held_before_speak or previously_held, source, can_decode)
        act_inbox = _rebuild_inbox(decision, decision.held, source, can_decode)
        previously_held = decision.held
        actions = decision.actions.copy()
        for vehicle_indices, instance in policy_batches:
            if decision.decided[vehicle_indices].any():
                observations = decision.observations[vehicle_indices]
                call_speak(instance, observations, Heard._make(array[vehicle_indices] for array in speak_inbox))
                actions[vehicle_indices] = instance.act(
                    observations, Heard._make(array[vehicle_indices] for array in act_inbox)
                )
                decision_count += len(vehicle_indices)
        decision_indices.append(decision.decision_index)
        action_errors.append(_compute_action_differences(actions, decision.actions))
        held_token_count += len(decision.held.receivers)
        misstamped_count += decision.misstamped_count
    if not decision_count:
        raise InputError(f"{run.recording}: holds no decision. Name a run that reached its task")

    differences = np.array(action_errors).max(-1)
    # Two velocities are compared by the distance between the points that they lead to in one decision.
    metres_per_unit = [result.decision_s] * 3 if is_velocity_action(result.action) else [run.area.half_side_m] * 2 + [1]
    goal_distances_m = np.linalg.norm(np.multiply(action_errors, metres_per_unit[: actions.shape[1]]), axis=-1)
    diverged = differences >= ACTION_TOLERANCE
    times_s = (np.array(decision_indices) * result.decision_s).round(1)
    is_recorded_policy = (source.name, source.arguments) == (result.policy, result.policy_arguments)
    return {
        "verdict": "fail" if misstamped_count or (is_recorded_policy and diverged.any()) else "pass",
        "policy": source.name,
        "recorded_policy": result.policy,
        "action": result.action,
        "decisions": decision_count,
        "decisions_parted": int(diverged.sum()),
        "max_action_difference": _to_finite_or_none(differences.max()),
        "max_goal_distance_m": _to_finite_or_none(goal_distances_m.max()),
        "tokens_masked": 0 if can_decode else held_token_count,
        "tokens_misstamped": misstamped_count,
        "partings": _find_divergences(diverged, goal_distances_m, times_s),
        "notes": list(_collect_notes(run, source, can_decode, held_token_count)),
    }


def _load_briefing(run: Run, task_name: str | None) -> Briefing:
    task = find_task(task_name, Path(), "`task=`") if task_name else None
    if task and Path(task.reference).name != Path(run.scenario.task).name:
        raise InputError(f"`task=`: {task_name} is not the task of this run, {run.scenario.task}. Name that one")
    briefing = build_briefing(run.scenario, run.directory / SCENARIO_FILE, task=task)
    recorded_version = run.result.versions.get("task")
    if recorded_version != str(briefing.task.version):
        raise InputError(
            f"{run.directory / RESULT_FILE}: versions.task: is {recorded_version}, and {briefing.task.name} is now at "
            f"version {briefing.task.version}, which has different observations. Record the run again"
        )
    return briefing


def _find_replay_policy(run: Run, briefing: Briefing, requested_policy: str | Path | None) -> PolicySource:
    """Resolve the policy. One that the run directory names must be built in or a bundle, never a Python file."""
    if requested_policy is not None:
        return find_policy(str(requested_policy), briefing, Path(), "`policy=`")
    name = run.result.policy
    error_context = f"{run.directory / RESULT_FILE}: policy"
    try:
        is_bundle = ".py:" not in name and (Path(name) / MANIFEST).is_file()
    except OSError, ValueError:
        is_bundle = False
    if not is_bundle and name not in list_policy_names(briefing.task):
        raise InputError(
            f"{error_context}: {name} is neither built in nor a bundle on this computer, and code that a "
            "run directory names is never executed. Name the policy with `policy=`"
        )
    return find_policy(name, briefing, Path(), error_context)


def _read_decisions(run: Run, briefing: Briefing) -> Iterator[_Decision]:
    """Yield each decision. A token is misstamped unless its stamp is that of its sender's newest delivered token."""
    result = run.result
    vehicles = run.result.vehicles
    newest_stamps = np.full((vehicles, vehicles), -1)
    is_verifiable = np.full(newest_stamps.shape, not get_backend(result.backend).needs_fleet)
    observation_size = briefing.task.observation_size + count_extra_observations(result.action)
    action_size = len(ACTION_COLUMNS[result.action])
    decision_message: dict[str, Any] = {}
    with wrap_recording_errors(run.recording):
        for topic, tick, message in read_messages(run.recording, ("/link", "/decisions", "/inboxes")):
            if topic == "/link":
                deliveries = parse_deliveries(tick, message, vehicles)
                arrived = deliveries[deliveries["status"] <= DeliveryStatus.DUPLICATED]
                pairs = arrived["receiver"], arrived["sender"]
                np.maximum.at(newest_stamps, pairs, arrived["task_tick"] // to_ticks(result.decision_s))
                np.logical_and.at(is_verifiable, pairs, ~arrived["corrupted"])  # A flipped bit may be in the stamp.
            elif topic == "/decisions":
                decision_message = message
            else:
                held = _parse_held_tokens(
                    run, decision_message["stamps"], message["slots"], message["choices"], message["tokens"]
                )
                pairs = held.receivers, held.senders
                yield _Decision(
                    int(max(decision_message["round"])),
                    np.array(get_decision_mask(decision_message)).reshape(vehicles),
                    np.array(decision_message["observation"], np.float32).reshape(vehicles, observation_size),
                    np.array(decision_message["action"], np.float32).reshape(vehicles, action_size),
                    held,
                    _parse_speak_inbox(run, decision_message),
                    int((is_verifiable[pairs] & (held.stamps != newest_stamps[pairs])).sum()),
                )


def _parse_speak_inbox(run: Run, decision_message: dict[str, Any]) -> _HeldTokens | None:
    if "speak_stamps" not in decision_message:
        return None
    stamps, choices, tokens = (decision_message[f"speak_{name}"] for name in ("stamps", "choices", "tokens"))
    return _parse_held_tokens(run, stamps, np.flatnonzero(np.array(stamps) >= 0), choices, tokens)


def _parse_held_tokens(run: Run, stamps: Any, held_slots: Any, choices: Any, tokens: Any) -> _HeldTokens:
    """`stamps` is [vehicle, neighbour], and `held_slots` its flat indices. `choices` index the unique `tokens`."""
    receivers, slots = np.divmod(np.array(held_slots, np.int64), max(run.result.vehicles - 1, 1))
    if receivers.min(initial=0) < 0:
        raise ValueError("slots should not be negative")
    return _HeldTokens(
        receivers,
        slots + (slots >= receivers),
        np.array(stamps, np.int64)[receivers, slots],
        np.array(tokens, np.float32)[choices].reshape(len(receivers), len(run.result.token_bits)),
    )


def _rebuild_inbox(decision: _Decision, held: _HeldTokens | None, source: PolicySource, can_decode: bool) -> Heard:
    spec = source.terms
    vehicles = len(decision.actions)
    inbox = Inbox(np.arange(vehicles), vehicles, len(spec.token.bits), spec.decision_s, spec.max_age_s)
    if can_decode and held and len(held.receivers):
        inbox.store_messages(*held)
    return inbox.get_view(decision.decision_index)


def _compute_action_differences(replayed: Float32Array, recorded: Float32Array) -> FloatArray:
    """Two non-finite values are equal, as for the safety filter. A finite and a non-finite value differ by infinity."""
    replayed_is_finite = np.isfinite(replayed)
    recorded_is_finite = np.isfinite(recorded)
    errors = np.abs(np.where(replayed_is_finite, replayed, 0).astype(float) - np.where(recorded_is_finite, recorded, 0))
    return np.where(replayed_is_finite == recorded_is_finite, errors, np.inf)


def _to_finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _find_divergences(diverged: BoolArray, goal_distances_m: FloatArray, times_s: FloatArray) -> list[dict[str, Any]]:
    """Return each interval of consecutive True values in `diverged` [decision, vehicle], earliest first."""
    vehicles, edges = np.nonzero(np.diff(diverged.T, prepend=False, append=False))
    return [
        {
            "vehicle": vehicle + 1,
            "from_s": float(times_s[start]),
            "to_s": float(times_s[stop - 1]),
            "decisions": stop - start,
            "max_goal_distance_m": _to_finite_or_none(goal_distances_m[start:stop, vehicle].max()),
        }
        for start, vehicle, stop in sorted(
            zip(*(array.tolist() for array in (edges[::2], vehicles[::2], edges[1::2])), strict=True)
        )
    ]


def _collect_notes(run: Run, source: PolicySource, can_decode: bool, held_token_count: int) -> Iterator[str]:
    result = run.result
    changed = any(result.sha256.get(name) != digest for name, digest in source.sha256.items())
    if source.name == result.policy and changed:
        yield f"The files of {source.name} have changed since this run."
    if held_token_count and not can_decode:
        yield f"{source.name} cannot decode the tokens of {result.policy}, so its inbox is empty."
    elif held_token_count and (changed or (source.name != result.policy and not source.sha256)):
        yield "The recorded tokens fit this policy's format, but it may give them another meaning."
    if source.terms.decision_s != result.decision_s:
        yield f"{source.name} expects to decide each {source.terms.decision_s:g} s, not each {result.decision_s:g} s."
    if not is_complete(run.recording):
        yield "The recording is truncated."
