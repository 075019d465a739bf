"""Export of a torch module as a bundle, with a parity check between ONNX Runtime and torch."""

import inspect
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hil.backends.batch.simulator import BatchSimulator
from hil.config.links import load_link
from hil.config.run_config import build_briefing
from hil.config.tasks import find_task
from hil.errors import InputError, InvalidRunError
from hil.onboard.inbox_view import Heard
from hil.policy.bundle import OnnxGraph, create_network_policy
from hil.policy.manifest import MANIFEST, BundleSpec, Manifest, hash_graphs
from hil.policy.network import Arrays, NetworkPolicy, Step
from hil.recording.directory import claim_directory
from hil.scenario.schema import Scenario
from hil.scenario.strict import MAX_VEHICLES
from hil.scenario.validation import validate_fields
from hil.tasks.spec import Task

PARITY_LIMIT = 1e-4
_TIE_FRACTION = 0.001
_EXAMPLE_AGENTS = 3
_EXAMPLE_NEIGHBOURS = 5
_NEIGHBOUR_AXES = dict.fromkeys((*Heard._fields, "peers", "codes"), 1) | {"about": 2}


class ExportableMethod(nn.Module):
    """Wraps one method of `module` as a bundle step. The method's parameter names select its inputs."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module = module
        self._name = name
        if not hasattr(module, name):
            raise InputError(f"{type(module).__name__}: has no method {name}. Add it")
        self.inputs = list(inspect.signature(getattr(module, name)).parameters)
        self.example: Arrays = {}
        """The inputs of the last step."""

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = getattr(self.module, self._name)(*inputs)
        if not isinstance(outputs, dict):
            raise InputError(f"{self._name}: should return a dict of named tensors")
        return outputs

    @torch.no_grad()
    def run_step(self, inputs: Arrays) -> Arrays:
        if unknown_inputs := set(self.inputs) - set(inputs):
            raise InputError(
                f"{self._name}: takes {', '.join(sorted(unknown_inputs))}. Its inputs are {', '.join(inputs)}"
            )
        self.example = inputs
        outputs = self(*(torch.from_numpy(inputs[name]) for name in self.inputs))
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def export_onnx(self, path: Path) -> None:
        agents = torch.export.Dim("agents")
        neighbours = torch.export.Dim("neighbours")
        inputs = tuple(torch.from_numpy(self.example[name]).clone() for name in self.inputs)
        axes = tuple({_NEIGHBOUR_AXES.get(name, 0): neighbours, 0: agents} for name in self.inputs)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self,
                inputs,
                input_names=self.inputs,
                output_names=list(self(*inputs)),
                dynamic_shapes=(axes,),
                verbose=False,
            )
        assert program is not None
        model: Any = program.model_proto
        # The exporter's stack traces would leak file paths of the training machine.
        for part in (model, model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
            part.ClearField("metadata_props")
        onnx.save(model, path)


def export_bundle(
    module: nn.Module,
    task: str,
    out: str | Path,
    *,
    token_bits: Sequence[int],
    state_size: int = 0,
    decision_s: float = 1.0,
    max_age_s: float = 6.0,
    made_by: dict[str, Any] | None = None,
    **terms: Any,
) -> Path:
    """Export a torch module as a bundle, and verify that the ONNX graphs match it.

    Args:
        module: Has `speak` and `act`. Their parameters are named as the bundle's inputs, and they return a dict
            of its outputs. The first axis of every tensor is the agent.
        task: The task whose observations the module takes: a name, or `file.py:NAME`.
        out: The output directory, which must be new or empty.
        token_bits: The bit width of each value of a token. 32 is a float.
        state_size: The number of recurrent state values per agent.
        decision_s: The decision period.
        max_age_s: The age at which a received token expires.
        made_by: Provenance to store in the manifest.
        terms: Any of `action` and `speak_sees_inbox`, as in `Terms`, and `length_field` and `destination_field`, as
            in `TokenFormat`.

    Returns:
        The bundle's directory.
    """
    fields = {
        "token_bits": list(token_bits),
        "state_size": state_size,
        "decision_s": decision_s,
        "max_age_s": max_age_s,
        **terms,
    }
    resolved_task = find_task(task, Path(), "`task=`")
    return write_bundle(module, resolved_task, validate_fields(BundleSpec, fields, "bundle"), Path(out), made_by or {})


def write_bundle(
    module: nn.Module, task: Task, bundle_spec: BundleSpec, directory: Path, provenance: dict[str, Any]
) -> Path:
    """Write the graphs, check parity, and write the manifest last, so that it marks a verified bundle."""
    methods = {name: ExportableMethod(module.cpu(), name).eval() for name in bundle_spec.steps}
    policy = create_network_policy(
        bundle_spec, task, {name: method.run_step for name, method in methods.items()}, type(module).__name__
    )
    policy.check_shapes(_EXAMPLE_AGENTS, _EXAMPLE_NEIGHBOURS)
    claim_directory(directory)
    for name, method in methods.items():
        method.export_onnx(directory / f"{name}.onnx")
    error = max(measure_parity_error(module, task, bundle_spec, directory, count) for count in (0, 1, MAX_VEHICLES - 1))
    if not error <= PARITY_LIMIT:
        raise InvalidRunError(
            f"the exported graphs differ from the network by {error:g}; the limit is {PARITY_LIMIT:g}"
        )
    manifest = Manifest(
        format_version=1,
        task=task.name,
        task_version=task.version,
        sha256=hash_graphs(directory, bundle_spec),
        made_by={**provenance, "torch": str(torch.__version__), "parity_error": round(error, 9)},
        **bundle_spec.model_dump(),
    )
    (directory / MANIFEST).write_text(manifest.model_dump_json(indent=2, exclude_none=True) + "\n")
    return directory


def create_torch_policy(module: nn.Module, task: Task, bundle_spec: BundleSpec) -> NetworkPolicy:
    """Return a policy that runs `module` in torch, without exporting it."""
    return create_network_policy(
        bundle_spec,
        task,
        {name: ExportableMethod(module, name).run_step for name in bundle_spec.steps},
        type(module).__name__,
    )


def measure_parity_error(
    module: nn.Module, task: Task, bundle_spec: BundleSpec, directory: Path, neighbour_count: int
) -> float:
    """Return the difference between torch and ONNX Runtime over an episode, relative for values above 1.

    A rounding or an argmax on a tie can differ, so this is the 99.9th percentile over agent-steps, not the
    maximum.
    """
    errors: list[Any] = []

    def make_comparing_step(method: ExportableMethod, graph: OnnxGraph) -> Step:
        def compare_outputs(inputs: Arrays) -> Arrays:
            expected = method.run_step(inputs)
            actual = graph(inputs)
            output_errors = (
                np.abs(1.0 * values - actual[name]) / np.maximum(np.abs(values), 1) for name, values in expected.items()
            )
            errors.append(np.max([error.max(tuple(range(1, error.ndim)), initial=0) for error in output_errors], 0))
            return expected

        return compare_outputs

    steps = {
        name: make_comparing_step(ExportableMethod(module, name), OnnxGraph(directory / f"{name}.onnx"))
        for name in bundle_spec.steps
    }
    duration_s = min(40 * bundle_spec.decision_s + 1, 120)
    scenario = Scenario(task=task.name, vehicles=neighbour_count + 1, duration_s=duration_s, link=load_link("lossy20"))
    policy = create_network_policy(bundle_spec, task, steps, type(module).__name__)
    briefing = build_briefing(scenario, task=task)
    BatchSimulator(briefing, policy, np.arange(MAX_VEHICLES // (neighbour_count + 1))).run_episodes()
    return float(np.quantile(np.concatenate(errors), 1 - _TIE_FRACTION, method="higher"))
