"""A bundle from a plain torch module. It writes the folder `my-bundle`.

python examples/own_policy/export.py && hil run rescue --policy my-bundle
"""

import torch

import hil
from hil.tasks.rescue import RESCUE, Candidate


def candidate(observation, which):
    """Whether it is on offer, and where."""
    start = RESCUE.first_candidate + 3 * which
    return observation[:, start] > 0, observation[:, start + 1 : start + 3]


class Gather(torch.nn.Module):
    """A finder sends the place as two bytes, and all fly to the most senior finder that they know of."""

    def speak(self, observation):
        found, place = candidate(observation, Candidate.SIGHTING)
        return {"send": found, "token": ((place + 1.25) * 102).round().clamp(0, 255)}

    def act(self, observation, tokens, mask, senior):
        found, own_place = candidate(observation, Candidate.SIGHTING)
        first = mask & (mask.cumsum(1) == 1)
        called_to = ((tokens / 102 - 1.25) * first[..., None]).sum(1)
        goal = torch.where(first.sum(1, keepdim=True) > 0, called_to, candidate(observation, Candidate.OWN_SWEEP)[1])
        leading = found & ((mask & senior).sum(1) == 0)
        return {"goal": torch.where(leading[:, None], own_place, goal)}


print(hil.export_bundle(Gather(), "rescue", "my-bundle", token_bits=(8, 8), max_age_s=3))
