"""Loads a policy bundle and runs its graphs in ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path

from hil.errors import InputError
from hil.policy.manifest import MAX_GRAPH_BYTES, BundleSpec, read_manifest
from hil.policy.network import Arrays, NetworkPolicy, Step
from hil.scenario.loading import read_bytes
from hil.tasks.spec import Task

# ONNX Runtime's official builds send telemetry to Microsoft. Only this variable, set before import, disables it all.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


class OnnxGraph:
    """One ONNX file as a function from named input arrays to named output arrays."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Results must not depend on the machine's cores or load.
        options.log_severity_level = 4
        # External weights would load from the working directory, outside the bundle's hash. Setting their directory
        # to the path of a regular file makes every such lookup fail.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.absolute()))
        self._path = path
        try:
            model = read_bytes(path, MAX_GRAPH_BYTES)
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            fix = ". Save the graph with its weights inside it" if "External data" in str(error) else ""
            raise InputError(f"{path}: ONNX Runtime cannot load it: {error}{fix}") from error
        self._input_names = [argument.name for argument in self._session.get_inputs()]
        self._output_names = [argument.name for argument in self._session.get_outputs()]

    def __call__(self, inputs: Arrays) -> Arrays:
        """Run the graph. Entries of `inputs` that it does not declare are ignored."""
        try:
            outputs = self._session.run(self._output_names, {name: inputs[name] for name in self._input_names})
        except Exception as error:
            raise InputError(f"{self._path}: does not fit the bundle format: {error}") from error
        return dict(zip(self._output_names, outputs, strict=True))


def create_network_policy(
    bundle_spec: BundleSpec, task: Task, steps: Mapping[str, Step], name: object
) -> NetworkPolicy:
    """Wrap a bundle's graphs in the policy class that `bundle_spec` requires.

    Args:
        bundle_spec: The token format, state size and target table of the graphs.
        task: The task whose observations the graphs take.
        steps: One callable for each name in `bundle_spec.steps`.
        name: The prefix of error messages, usually the bundle's directory.
    """
    if not bundle_spec.board:
        return NetworkPolicy(bundle_spec, task, steps, name)
    if not task.gives_notices:
        raise InputError(
            f"{name}: board: task {task.name} gives no notices, which a target table requires. Export the bundle again"
        )
    from hil.policy.hybrid.policy import TargetTablePolicy  # Deferred, since it imports Numba.

    return TargetTablePolicy(bundle_spec, task, steps, name)


def load_graphs(directory: Path, bundle_spec: BundleSpec) -> dict[str, Step]:
    return {step: OnnxGraph(directory / f"{step}.onnx") for step in bundle_spec.steps}


def load_bundle(directory: Path, task: Task) -> NetworkPolicy:
    """Load the bundle in `directory` for `task`, and verify its hashes and output shapes."""
    manifest = read_manifest(directory)
    policy = create_network_policy(manifest, task, load_graphs(directory, manifest), directory)
    policy.check_shapes(agent_count=2, neighbour_count=3)
    return policy
