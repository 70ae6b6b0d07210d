"""The entity-relationship diagram of a study."""

from collections import defaultdict
from textwrap import fill

from matplotlib.figure import Figure
lazy import networkx as nx

from rpsm_bridge.report.plots import CONTROL, NotebookFigure
from rpsm_bridge.results.record import StudySettings

_MAX_ATTRIBUTES = 8
_LINE_INCHES, _CHARACTER_INCHES, _GAP = 0.16, 0.075, 0.6


def plot_schema(study: StudySettings) -> Figure:
    """Entities are boxes and relationships rounded, in columns by their distance from the unit."""
    graph = nx.Graph()
    graph.add_nodes_from(study["entities"])
    for name, spec in study["relationships"].items():
        graph.add_edges_from((spec[end]["entity"], name) for end in ("from", "to"))
    # The treatment can be a condition, which names its entity anywhere, or be redacted.
    unit = max(study["entities"], key=lambda name: f"{name}." in study["treatment"])
    depth = nx.single_source_shortest_path_length(graph, unit)
    texts = {item: _format_box_lines(item, study) for item in graph}
    columns = defaultdict(list)
    for item in (*depth, *(graph.nodes - depth.keys())):
        columns[depth.get(item, len(graph))].append(item)
    heights = {item: _LINE_INCHES * len(lines) + 0.4 for item, lines in texts.items()}
    max_height = max(sum(heights[item] for item in column) for column in columns.values())
    positions, left = {}, 0.0
    for column in columns.values():
        width = _CHARACTER_INCHES * max(len(line) for item in column for line in texts[item]) + _GAP
        scale, top = max_height / sum(heights[item] for item in column), max_height
        for item in column:
            positions[item] = (left + width / 2, top - scale * heights[item] / 2)
            top -= scale * heights[item]
        left += width
    figure = NotebookFigure(figsize=(left, max_height))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, left), ylim=(0, max_height))
    ax.set_axis_off()
    for ends in graph.edges:
        ax.plot(*zip(*(positions[end] for end in ends), strict=True), color="0.6", linewidth=1)
    for item, lines in texts.items():
        box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": "0.6"}
        if item in study["entities"]:
            box = {"boxstyle": "square,pad=0.5", "facecolor": "#E8F1F8", "edgecolor": CONTROL}
        text = "\n".join(lines)
        ax.text(
            *positions[item], text, ha="center", va="center", fontsize=9, bbox=box, parse_math=False
        )
    return figure


def _format_box_lines(item: str, study: StudySettings) -> list[str]:
    roles = {study["treatment"]: " (treatment)"}
    if isinstance(outcome := study["outcome"], dict):
        roles |= {name: f" ({role})" for role, name in outcome.items()}
    elif outcome:
        roles[outcome] = " (outcome)"
    parts = (text.partition(".") for text in (*roles, *study["confounders"]))
    names = [
        name + roles.get(f"{owner}.{name}", "") for owner, _, name in parts if owner.strip() == item
    ]
    if len(names) > _MAX_ATTRIBUTES + 1:
        names = [*names[:_MAX_ATTRIBUTES], f"and {len(names) - _MAX_ATTRIBUTES} more"]
    lines = [item]
    if spec := study["relationships"].get(item):
        lines.append(spec["cardinality"])
        if spec["from"]["entity"] == spec["to"]["entity"]:
            kind = "symmetric" if spec.get("symmetric") else "directed"
            lines.append(f"{kind}, within {spec['to']['entity']}")
    lines += ["\N{EM DASH}" * 3, *names] * bool(names)
    return [wrapped for line in lines for wrapped in fill(line, 32).splitlines()]
