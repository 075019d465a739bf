"""Exports a plain torch module as a bundle, in the directory `my-bundle`.

python examples/own_policy/export.py && hil run rescue --policy my-bundle
"""

import torch

import hil
from hil.tasks.rescue import RESCUE, Candidate


def get_candidate(observation, index):
    """Return whether the candidate goal is available, [agent], and its position in map units, [agent, 2]."""
    start = RESCUE.first_candidate + 3 * index
    return observation[:, start] > 0, observation[:, start + 1 : start + 3]


class Gather(torch.nn.Module):
    """A finder sends the target's position as two bytes, and all agents fly to the finder with the lowest index."""

    def speak(self, observation):
        found, position = get_candidate(observation, Candidate.SIGHTING)
        return {"send": found, "token": ((position + 1.25) * 102).round().clamp(0, 255)}

    def act(self, observation, tokens, mask, senior):
        found, own_sighting = get_candidate(observation, Candidate.SIGHTING)
        is_first_sender = mask & (mask.cumsum(1) == 1)
        call_position = ((tokens / 102 - 1.25) * is_first_sender[..., None]).sum(1)
        goal = torch.where(
            is_first_sender.sum(1, keepdim=True) > 0, call_position, get_candidate(observation, Candidate.OWN_SWEEP)[1]
        )
        is_leading = found & ((mask & senior).sum(1) == 0)
        return {"goal": torch.where(is_leading[:, None], own_sighting, goal)}


print(hil.export_bundle(Gather(), "rescue", "my-bundle", token_bits=(8, 8), max_age_s=3))
