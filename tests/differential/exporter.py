"""Exports a generated model with ExecuTorch. Only the export process imports this module, which loads PyTorch."""

from __future__ import annotations

import copy
from typing import Any

import executorch.kernels.quantized  # noqa: F401  Registers the out variants of the quantized operators.
import numpy as np
import torch
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import Dim, ExportedProgram, ShapesCollection
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from .case import Case
from .generator import Model, generate_model
from .graph import Graph
from .inputs import generate_input

PARTITIONER_OPTIONS: dict[str, dict[str, Any]] = {
    "xnnpack": {},
    "xnnpack_per_operator": {"per_op_mode": True},
    "xnnpack_linear_only": {"configs": [LinearConfig]},
}
QUANTIZER_OPTIONS: dict[str, dict[str, Any]] = {
    "int8_static": {"is_per_channel": True},
    "int8_per_tensor": {},
    "int8_dynamic": {"is_per_channel": True, "is_dynamic": True},
    "int4_dynamic": {"is_per_channel": True, "is_dynamic": True, "weight_qmin": -8, "weight_qmax": 7},
}


class Float16Module(torch.nn.Module):
    """Computes `module` in float16. Its floating-point inputs and outputs stay float32."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module.half()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.module(*(tensor.half() if tensor.is_floating_point() else tensor for tensor in inputs))
        return tuple(tensor.float() if tensor.is_floating_point() else tensor for tensor in outputs)


def trace_graph(model: Model, graph: Graph) -> ExportedProgram:
    """Exports `graph` with `torch.export`, in the precision that `model.quantization` names."""
    rng = np.random.default_rng(0)
    inputs = tuple(torch.from_numpy(generate_input(spec, model.bounds, rng)) for spec in graph.input_specs)
    shapes = ShapesCollection()
    for tensor, spec in zip(inputs, graph.input_specs, strict=True):
        axes = {axis: size for axis, size in enumerate(spec.shape) if isinstance(size, str)}
        shapes[tensor] = {axis: Dim.DYNAMIC(min=0, max=model.bounds[name]) for axis, name in axes.items()}
    module: torch.nn.Module = copy.deepcopy(graph).eval().requires_grad_(False)
    if model.quantization == "float16":
        module = Float16Module(module)
    program = torch.export.export(module, inputs, dynamic_shapes=shapes)
    if model.quantization not in QUANTIZER_OPTIONS:
        return program
    config = get_symmetric_quantization_config(**QUANTIZER_OPTIONS[model.quantization])
    observed = prepare_pt2e(program.module(check_guards=False), XNNPACKQuantizer().set_global(config))
    observed(*inputs)
    return torch.export.export(convert_pt2e(observed), inputs, dynamic_shapes=shapes)


def lower_model(model: Model, shares_state: bool) -> Any:
    """Exports, delegates and memory-plans every method of `model`. Returns an ExecutorchProgramManager."""
    is_delegated = model.delegation != "portable"
    edge = to_edge_transform_and_lower(
        {name: trace_graph(model, graph) for name, graph in model.graphs.items()},
        partitioner=[XnnpackPartitioner(**PARTITIONER_OPTIONS[model.delegation])] if is_delegated else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    # After a `cond` moves a branch's tensor to an unplanned output, the next call rebinds that tensor to the caller's
    # buffer. The stock runtime then writes to it after it is freed, so the original export is not a valid reference.
    has_cond = any("cond" in graph.features for graph in model.graphs.values())
    planner = MemoryPlanningPass(
        alloc_graph_input=model.plans_inputs_and_outputs,
        alloc_graph_output=model.plans_inputs_and_outputs or has_cond,
        share_mutable_buffers=shares_state,
    )
    config = ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(["buffer"])] if model.initializes_state else [],
        memory_planning_pass=planner,
        emit_mutable_buffer_names=model.emits_state_names,
        remove_view_copy=model.removes_view_copies,
    )
    return edge.to_executorch(config)


def is_private_state_disjoint(manager: Any) -> bool:
    """Whether each method's mutable buffers in arena 1 lie above the end of every other method's arena 1."""
    arena_sizes = {
        plan.name: sum(plan.non_const_buffer_sizes[1:2]) for plan in manager.executorch_program.execution_plan
    }
    for name in arena_sizes:
        program = manager.exported_program(name)
        signature = program.graph_signature
        max_other_size = max((size for other, size in arena_sizes.items() if other != name), default=0)
        for node in program.graph.find_nodes(op="placeholder"):
            if signature.inputs_to_buffers.get(node.name) in signature.buffers_to_mutate.values():
                spec = node.meta["spec"]
                if spec.mem_id == 1 and spec.mem_offset < max_other_size:
                    return False
    return True


def export_case(seed: int) -> Case:
    torch.set_num_threads(1)
    model = generate_model(seed)
    manager = lower_model(model, shares_state=model.state_mode == "shared")
    features = [feature for graph in model.graphs.values() for feature in graph.features]
    return Case(
        seed=seed,
        bounds=model.bounds,
        methods={name: graph.input_specs for name, graph in model.graphs.items()},
        state_mode=model.state_mode,
        is_quantized=model.quantization != "float",
        features=[*features, model.delegation, model.quantization],
        supports_shared_host=is_private_state_disjoint(manager),
        program=bytes(manager.buffer),
        shared_program=bytes(lower_model(model, shares_state=True).buffer) if model.state_mode == "common" else b"",
    )
