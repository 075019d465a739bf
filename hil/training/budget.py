"""Byte budgets: the budget that a link allows, and the trigger threshold that meets a budget."""

import math
from pathlib import Path

import numpy as np

from hil.config.links import load_link
from hil.envs.vector_env import SwarmVectorEnv
from hil.errors import InputError
from hil.link.calibration.budget import compute_max_token_rate
from hil.onboard.inbox_view import Heard
from hil.policy.interface import Policy
from hil.policy.manifest import TermsFields
from hil.scenario.schema import Scenario
from hil.tasks.spec import Briefing
from hil.training.curriculum import FIRST_TRAINING_SEED
from hil.training.export import create_torch_policy
from hil.training.networks.actor import Actor
from hil.training.networks.trigger import MAX_THRESHOLD, MIN_THRESHOLD

_LINK_UTILIZATION = 0.5  # Tokens come in bursts, and a channel near its capacity delays them.
_BISECTION_STEPS = 9
_TARGET_BUDGET_FRACTION = 0.98


def compute_link_budget(name: str | Path, scenario: Scenario, token_bytes: int, decision_s: float) -> float:
    """Return the team's bytes on air in one episode that use half of a link's capacity.

    Args:
        name: A built-in link or the path of a link file.
        scenario: Gives the fleet size, the duration and the size of a token's MAC.
        token_bytes: The size of a token with its header.
        decision_s: The decision period. A vehicle sends at most one token in each.
    """
    link = load_link(name)
    payload_bytes = token_bytes + scenario.token_mac_bytes
    if not link.can_carry(payload_bytes):
        raise InputError(f"`link=`: {link.name} cannot carry tokens of {payload_bytes} bytes. Make them smaller")
    max_tokens_per_s = compute_max_token_rate(link, scenario.vehicles, payload_bytes)
    tokens_per_s = min(_LINK_UTILIZATION * max_tokens_per_s, 1 / decision_s)
    return math.ceil(tokens_per_s * scenario.vehicles * scenario.duration_s * (payload_bytes + link.overhead_bytes))


def calibrate_threshold(actor: Actor, briefing: Briefing, budget_bytes: float, episode_count: int) -> None:
    """Bisect for the lowest trigger threshold at which the deployed policy's mean bytes on air are within budget."""
    terms_fields = TermsFields.dump_terms(actor.bundle_spec.terms)
    env = SwarmVectorEnv(briefing, episode_count, include_landing=False, **terms_fields)
    low = MIN_THRESHOLD
    high = MAX_THRESHOLD
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        actor.trigger.threshold.fill_(middle)
        policy = create_torch_policy(actor, actor.task, actor.bundle_spec)
        if _measure_mean_bytes(env, policy) > _TARGET_BUDGET_FRACTION * budget_bytes:
            low = middle
        else:
            high = middle
    actor.trigger.threshold.fill_(high)


def _measure_mean_bytes(env: SwarmVectorEnv, policy: Policy) -> float:
    policy.begin(np.tile(np.arange(env.agent_count), env.num_envs))
    observations, _ = env.reset(seed=FIRST_TRAINING_SEED)
    while True:
        observation_rows = env.flatten_agents(observations["observation"])
        send, token = policy.speak(observation_rows)
        observations, _ = env.exchange_messages(env.unflatten_agents(send), env.unflatten_agents(token))
        goals = policy.act(
            observation_rows, Heard._make(env.flatten_agents(observations[key]) for key in Heard._fields)
        )
        observations, _, terminations, _, info = env.step({"goal": env.unflatten_agents(goals)})
        if terminations.all():
            return float(info["bytes_on_air"].mean())
