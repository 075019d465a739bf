"""A trainer's weights and optimiser state between two iterations, as plain arrays. Nothing is pickled."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hil.errors import InputError
from hil.training.trainer import Trainer

Arrays = dict[str, Any]
_FORMAT_VERSION = 1
_STORED_NAMES = {
    "ablated_network": "blind",
    "best_validation_nll": "least_surprise",
    "finished_iterations": "rounds_done",
    "first_layer_hypernetwork": "first",
    "full_network": "seeing",
    "individual_q_network": "own",
    "joint_q_network": "team",
    "linear_path": "straight",
    "message_projection": "news",
    "mlp_path": "bent",
    "observation_action_encoder": "doing",
    "observation_projection": "situation",
    "output_hypernetwork": "rest",
    "per_action_q_network": "worth",
    "shared_encoder": "early",
    "weight_generator": "weigher",
}
"""Module attributes whose name in a checkpoint differs. To rename an attribute, add its stored name here."""


def _to_stored_key(state_key: str) -> str:
    return "learner/" + ".".join(_STORED_NAMES.get(name, name) for name in state_key.split("."))


def save_checkpoint(trainer: Trainer, provenance: dict[str, Any], path: Path) -> None:
    """Replace `path` atomically, so that a killed process leaves the previous checkpoint intact."""
    tensors = {_to_stored_key(name): tensor for name, tensor in trainer.state_dict().items()}
    for index, moments in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    arrays: Arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    partial_path = path.with_suffix(".partial.npz")
    np.savez(partial_path, format_version=_FORMAT_VERSION, made_by=json.dumps(provenance), **arrays)
    partial_path.replace(path)


def read_checkpoint(path: Path, provenance: dict[str, Any]) -> Arrays:
    """Return the arrays in `path`. Raises `InputError` if it is damaged or was not made with `provenance`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        version = arrays["format_version"]
        stored_provenance = json.loads(str(arrays["made_by"]))
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is not a whole checkpoint ({error}). Name another `out=`") from error
    if version != _FORMAT_VERSION or stored_provenance != provenance:
        raise InputError(f"{path}: was made with another recipe, teacher or version. Name another `out=`")
    return arrays


def restore_checkpoint(trainer: Trainer, arrays: Arrays) -> None:
    state_keys = {_to_stored_key(name): name for name in trainer.state_dict()}
    weights: dict[str, torch.Tensor] = {}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, array in arrays.items():
        match key.split("/"):
            case ["learner", name]:
                weights[state_keys.get(key, name)] = torch.from_numpy(array)
            case ["optimizer", index, name]:
                moments.setdefault(int(index), {})[name] = torch.from_numpy(array)
    trainer.load_state_dict(weights)
    trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": moments})
