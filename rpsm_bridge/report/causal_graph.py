"""Draw the diagram of a covariate check: causes on the left, their effects to the right."""

import textwrap
from collections.abc import Hashable
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle
from matplotlib.path import Path
lazy import networkx as nx

from rpsm_bridge.relational.diagram import Diagram
from rpsm_bridge.runtime.formatting import format_count

BORDER, EDGE, OPEN = "#333333", "#9a9a9a", "#c8321e"
ROLES: dict[str, dict[str, Any]] = {
    "treatment": {"label": "treatment", "facecolor": "#9ecae1"},
    "outcome": {"label": "outcome", "facecolor": "#fdd870"},
    "adjusted": {"label": "covariate", "facecolor": "#c7e9c0"},
    "blocked": {"label": "held fixed by blocking", "facecolor": "#dadaeb"},
    "descendant": {"label": "covariate that treatment affects", "facecolor": "#fcbba1"},
    "unadjusted": {"label": "not adjusted for", "facecolor": "white"},
    "latent": {"label": "latent", "facecolor": "white", "linestyle": "dashed"},
}
FONT_POINTS, LINE_CHARACTERS = 8, 32
# Inches, at that size of text.
CHARACTER, LINE, PADDING, ROW_GAP, COLUMN_GAP, LEGEND = 0.066, 0.135, 0.14, 0.1, 0.8, 0.7


class Box(NamedTuple):
    left: float
    right: float
    middle: float
    height: float


def plot_causal_graph(diagram: Diagram, ax: Axes | None = None) -> Figure:
    """Draw the part of the abstract ground graph that a causal check examined.

    Parameters
    ----------
    diagram
        The `diagram` of a result's `causal_check`.
    ax
        The axes to draw on. The default is a new figure that is sized to fit.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that holds the axes.
    """
    labels = {node["name"]: _wrap_label(node["name"]) for node in diagram["nodes"]}
    columns, routes = _assign_columns(diagram)
    boxes = _compute_boxes(columns, labels)
    width = max(6.5, *(box.right + PADDING for box in boxes.values()))
    half_height = max(abs(box.middle) + box.height / 2 for box in boxes.values()) + ROW_GAP
    height = 2 * half_height + LEGEND
    if ax is None:
        ax = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    figure = cast(Figure, ax.get_figure(root=True))
    centre = max(box.right for box in boxes.values()) / 2
    ax.set(xlim=(centre - width / 2, centre + width / 2), ylim=(half_height + LEGEND, -half_height))
    ax.set_axis_off()
    bounds = ax.bbox.transformed(figure.dpi_scale_trans.inverted())
    font_size = FONT_POINTS * min(1, bounds.width / width, bounds.height / height)

    for node in diagram["nodes"]:
        left, right, middle, box_height = boxes[node["name"]]
        style = {"edgecolor": BORDER, "linewidth": 0.8, **ROLES[node["role"]]}
        ax.add_patch(Rectangle((left, middle - box_height / 2), right - left, box_height, **style))
        text = {"ha": "center", "va": "center", "parse_math": False, "usetex": False}
        ax.text((left + right) / 2, middle, labels[node["name"]], text, fontsize=font_size)
    for edge, route in zip(diagram["edges"], routes, strict=True):
        ax.add_patch(_build_arrow([boxes[vertex] for vertex in route], edge["open"], font_size))
    _add_legend(ax, diagram, font_size)
    return figure


def _wrap_label(name: str) -> str:
    parts = name.replace(" ∩ ", "\n∩ ").splitlines()
    return "\n".join(textwrap.fill(part, LINE_CHARACTERS) for part in parts)


def _assign_columns(diagram: Diagram) -> tuple[list[list[Hashable]], list[list[Hashable]]]:
    """Return the nodes of each column, top to bottom, and the route of each edge.

    An edge gets a dummy node in each column that it skips, so that it passes behind no box.
    """
    edges = [(edge["cause"], edge["effect"]) for edge in diagram["edges"]]
    graph = nx.DiGraph()
    graph.add_nodes_from(node["name"] for node in diagram["nodes"])
    graph.add_edges_from(edges)
    columns = list(nx.topological_generations(graph.reverse()))[::-1]
    column_indices = {name: index for index, column in enumerate(columns) for name in column}
    graph.clear_edges()
    routes: list[list[Hashable]] = []
    for cause, effect in edges:
        # Edges to one effect share dummy nodes, which implies no additional connection.
        dummies = [
            (effect, index) for index in range(column_indices[cause] + 1, column_indices[effect])
        ]
        for dummy in dummies:
            columns[dummy[1]] += [] if dummy in graph else [dummy]
        routes.append([cause, *dummies, effect])
        nx.add_path(graph, routes[-1])
    # A few passes of the barycentre heuristic remove most crossings.
    rank = {vertex: n - len(column) / 2 for column in columns for n, vertex in enumerate(column)}
    for column in [*reversed(columns), *columns] * 3:
        column.sort(key=lambda s: fmean(rank[other] for other in (s, *nx.all_neighbors(graph, s))))
        rank |= {vertex: n - len(column) / 2 for n, vertex in enumerate(column)}
    return columns, routes


def _compute_boxes(columns: list[list[Hashable]], labels: dict[Any, str]) -> dict[Hashable, Box]:
    """Boxes in inches, of one width in a column, with each column centred on zero."""
    boxes, left = {}, 0.0
    for column in columns:
        texts = [labels.get(vertex, "").splitlines() for vertex in column]
        right = left + CHARACTER * max(len(line) for text in texts for line in text) + 2 * PADDING
        heights = [len(text) * LINE + PADDING if text else ROW_GAP for text in texts]
        top = -(sum(heights) + ROW_GAP * (len(column) - 1)) / 2
        for vertex, height in zip(column, heights, strict=True):
            boxes[vertex] = Box(left, right, top + height / 2, height)
            top += height + ROW_GAP
        left = right + max(COLUMN_GAP, top / 2)  # A box_height column needs a wider gap.
    return boxes


def _build_arrow(route_boxes: list[Box], is_open: bool, font_size: float) -> FancyArrowPatch:
    vertices, codes = [], []
    for source, target in pairwise(route_boxes):
        bend = (source.right + target.left) / 2
        vertices += [(source.right, source.middle), (bend, source.middle)]
        vertices += [(bend, target.middle), (target.left, target.middle)]
        codes += [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
    # The arrowhead needs a straight final segment.
    tip = vertices.pop()
    vertices += [(tip[0] - PADDING, tip[1]), tip]
    return FancyArrowPatch(
        path=Path(vertices, [Path.MOVETO, *codes[1:], Path.LINETO]),
        arrowstyle="-|>",
        mutation_scale=1.2 * font_size,
        color=OPEN if is_open else EDGE,
        linewidth=1.8 if is_open else 0.8,
        zorder=3 if is_open else 2,
    )


def _add_legend(ax: Axes, diagram: Diagram, font_size: float) -> None:
    present = {node["role"] for node in diagram["nodes"]}
    handles: list[Patch | Line2D] = [
        Patch(edgecolor=BORDER, **style) for role, style in ROLES.items() if role in present
    ]
    if any(edge["open"] for edge in diagram["edges"]):
        handles.append(Line2D([], [], color=OPEN, linewidth=1.8, label="open back-door path"))
    omitted = diagram["omitted"]
    ax.legend(
        handles=handles,
        title=f"Not drawn: {format_count(omitted, 'more variable')}" if omitted else None,
        loc="lower center",
        ncols=4,
        columnspacing=1,
        handlelength=1.5,
        frameon=False,
        fontsize=font_size,
        title_fontsize=font_size,
    )
