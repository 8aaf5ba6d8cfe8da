"""A model as a graph in which everything that does not depend on the inputs is already computed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from ...internals import trace_with_values


def fold_constants(model: nn.Module, example: Sequence[Tensor]) -> fx.GraphModule:
    """This takes out a fixed rig's geometry, whose shapes depend on values and would not export."""
    traced = trace_with_values(lambda *inputs: model(*inputs), *example)
    runner, root, graph = fx.Interpreter(traced), nn.Module(), fx.Graph()
    live: dict[fx.Node, fx.Node] = {}
    stored: dict[fx.Node, fx.Node] = {}

    def argument(node: fx.Node) -> Any:
        if node in live:
            return live[node]
        value = runner.env[node]
        if isinstance(value, Tensor) and node not in stored:
            root.register_buffer(f"constant_{len(stored)}", value.detach().clone())
            stored[node] = graph.get_attr(f"constant_{len(stored)}")
        return stored.get(node, value)

    for node in traced.graph.nodes:
        if node.op in ("placeholder", "output") or any(source in live for source in node.all_input_nodes):
            live[node] = graph.node_copy(node, argument)
            live[node].meta = {}
        else:
            with torch.no_grad():
                runner.env[node] = runner.run_node(node)
    return fx.GraphModule(root, graph).eval()
