"""Input features of the networks that output continuous goals."""

import torch
from torch import Tensor

from hil.tasks.spec import Common, Task
from hil.training.networks.layers import apply_symlog

POSITION = slice(Common.NORTH, Common.EAST + 1)
UNIT_HM = slice(Common.MAP_UNIT_HM, Common.MAP_UNIT_HM + 1)


def get_candidates(task: Task, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Return the availability, [agent, candidate], and position in map units, [agent, candidate, 2], of the goals."""
    columns = torch.unflatten(observations[:, task.first_candidate :], -1, (-1, 3))
    return columns[..., 0] > 0, columns[..., 1:]


def compute_continuous_features(task: Task, observations: Tensor) -> Tensor:
    """Return [agent, feature]: the observation's columns, and each candidate's availability and offset."""
    available, positions = get_candidates(task, observations)
    offsets_dam = (positions - observations[:, None, POSITION]) * observations[:, None, UNIT_HM] * 10
    # offsets_dam is in decametres.
    offsets = apply_symlog(3 * offsets_dam * available[..., None]).flatten(1)
    return torch.cat((apply_symlog(observations[:, : task.first_notice]), available.float(), offsets), 1)


def count_continuous_features(task: Task) -> int:
    return task.first_notice + 3 * len(task.candidates)
