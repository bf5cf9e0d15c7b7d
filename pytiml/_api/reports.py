"""The tables of `summary`, `profile` and `pytiml info`."""

from collections import Counter, defaultdict
from typing import Any

from pytiml._base.tables import Row, table
from pytiml._ir.buffers import Kind
from pytiml._ir.program import Op
from pytiml._layers.base import Node
from pytiml._layers.int8.roles import computes_in_int8
from pytiml._model.graph import Graph
from pytiml._planning.layout import ArenaLayout, Plan

UNUSED = "unused: no output needs it"


def layer_figures(layout: ArenaLayout) -> list[dict[str, Any]]:
    """A layer's own bytes are those of its parameters and state. Pooled memory belongs to no layer."""
    storage, layers = layout.storage, []
    for name, node in layout.graph.nodes.items():
        buffers = [storage.params.buffers[f"{name}.{param}"] for param in node.params]
        buffers += [state.buffer for state in storage.state.get(name, {}).values()]
        figures = {
            "name": name,
            "kind": type(node.layer).__name__,
            "shape": node.shape.public,
            "level": layout.levels[name].name,
            "parameters": sum(param.size for param in node.params.values() if param.trainable or param.dtype),
            "own_bytes": sum(buffer.nbytes * layout.instances(buffer) for buffer in buffers),
            "flops": node.flops if name in layout.predicting else 0,
        }
        layers.append(figures)
    return layers


def summary(layout: ArenaLayout) -> str:
    graph, layers, counts = layout.graph, layer_figures(layout), ("parameters", "own_bytes", "flops")
    rows: list[Row] = [(name, "", str(shape), "", None, None, None, "") for name, shape in graph.inputs.items()]
    for node, each in zip(graph.nodes.values(), layers, strict=True):
        sharing = f"shares with {', '.join(node.owners)}" if node.owners else ""
        remark = ", ".join(filter(None, (_arithmetic(node) if graph.has_int8 else "", sharing)))
        remark = remark if node.name in layout.predicting else UNUSED
        rows.append((node.name, each["kind"], str(node.shape), each["level"], *(each[key] for key in counts), remark))
    header = ("layer", "kind", "output", "level", "parameters", "own bytes", "FLOPs per image", "")
    totals = [sum(each[key] for each in layers) for key in counts]
    return f"{table(header, rows, total=('total', '', '', '', *totals, ''))}\n\n{layout.plan}"


def _arithmetic(node: Node) -> str:
    return "int8" if computes_in_int8(node) else "float, rounded to int8" if node.layer.int8 else "float"


def memory_report(layout: ArenaLayout) -> str:
    """Bytes by layer and kind. The pooled ones are those in use when a pass is at its fullest."""
    storage, plan, pool = layout.storage, layout.plan, layout.main_pool
    held = [(key.rpartition(".")[0], buffer) for key, buffer in storage.params.buffers.items()]
    held += [(name, state.buffer) for name, states in storage.state.items() for state in states.values()]
    listed = {buffer.root for _, buffer in held}
    held += [(buffer.layer, buffer) for buffer in (*layout.owned, *pool.fullest()) if buffer not in listed]
    nbytes: dict[str, Counter[Kind]] = {name: Counter() for name in (*layout.graph.inputs, *layout.graph.nodes)}
    for name, buffer in held:
        if buffer.nbytes:
            nbytes.setdefault(name, Counter())[buffer.kind] += buffer.nbytes * layout.instances(buffer)
    totals = sum(nbytes.values(), Counter[Kind]())
    kinds = [kind for kind in Kind if totals[kind]]
    rows = [
        (name, *(each[kind] or None for kind in kinds), f"{pool.repeats[name]}×" if name in pool.repeats else "")
        for name, each in nbytes.items()
        if each or name in pool.repeats
    ]
    titles = ("pooled at the peak" if kind is Kind.POOLED else kind.value for kind in kinds)
    header = ("bytes of", *titles, "recomputed" if pool.repeats else "")
    pooled, bound = plan.bytes_by_kind[Kind.POOLED.value], plan.pool_lower_bound
    lines = [
        table(header, rows, total=("total", *(totals[kind] for kind in kinds), "")),
        "",
        f"the pool takes {pooled:,} bytes: {pooled / max(bound, 1) - 1:.1%} above its lower bound of {bound:,}",
    ]
    if budget := layout.options.memory_budget:
        lines.append(f"the plan takes {plan.total_bytes:,} of a budget of {budget:,} bytes")
    return "\n".join((*lines, spell_measures(plan))).rstrip()


def spell_measures(plan: Plan) -> str:
    """What the plan does to save memory, if anything."""
    measures = []
    if plan.recomputed:
        measures.append(f"recomputes {len(plan.recomputed)} of the layers in backward")
    if plan.slices_large_maps:
        measures.append("makes its largest maps in slices of the batch")
    if plan.micro_batch < plan.max_batch:
        measures.append(f"runs each batch in slices of {plan.micro_batch}")
    return f"to save memory, it {' and '.join(measures)}" if measures else ""


def layer_times(graph: Graph, timed: list[tuple[Op, float]]) -> list[dict[str, Any]]:
    """Given the seconds of the operations. A fused layer's time is with the one it joined."""
    seconds: dict[str, float] = defaultdict(float)
    kernels: dict[str, dict[str, None]] = defaultdict(dict)
    for op, taken in timed:
        seconds[op.layer] += taken
        kernels[op.layer][op.kernel] = None
    fused = {layer for op, _ in timed for layer in op.joined}
    return [
        {"name": name, "milliseconds": 1e3 * seconds[name], "kernels": list(kernels[name]), "fused": name in fused}
        for name in dict.fromkeys((*graph.inputs, *graph.nodes, *seconds))
        if name in seconds or name in graph.nodes
    ]


def profile(layers: list[dict[str, Any]]) -> str:
    total = sum(each["milliseconds"] for each in layers)
    rows = [
        (
            each["name"],
            each["milliseconds"],
            f"{each['milliseconds'] / total:6.1%}" if total else "",
            ", ".join(each["kernels"]) or ("(fused)" if each["fused"] else "(not run)"),
        )
        for each in layers
    ]
    return table(("layer", "ms", " share", "kernels"), rows, total=("total", total, "", ""))
