from io import BytesIO
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from rpsm_bridge.report.causal_graph import plot_causal_graph
from tests.relational.worlds import (
    CONFOUNDERS,
    TOWN,
    build_confounding,
    expand_confounders,
    run_check,
)

SPECIAL_CHARACTER_NAME = r"[User].Coût $\frac$ <b>"
SMALL = run_check(
    [*build_confounding(f"{TOWN}.Culture", SPECIAL_CHARACTER_NAME), "User.Smokes -> User.Cough"],
    [SPECIAL_CHARACTER_NAME, "User.Cough"],
    latent=["Hometown.Culture"],
).diagram
LARGE = run_check(
    build_confounding(*expand_confounders(CONFOUNDERS, 6)), expand_confounders(CONFOUNDERS, 4)
).diagram


def test_diagram_marks_roles_and_open_path():
    assert {node["name"]: node["role"] for node in SMALL["nodes"]} == {
        "[User].Smokes": "treatment",
        "[User].Weight": "outcome",
        f"{TOWN}.Culture": "latent",
        "[User].Cough": "descendant",
        SPECIAL_CHARACTER_NAME: "adjusted",
    }
    assert {(edge["cause"], edge["effect"]) for edge in SMALL["edges"] if edge["open"]} == {
        (f"{TOWN}.Culture", "[User].Smokes"),
        (f"{TOWN}.Culture", "[User].Weight"),
    }


def test_large_diagram_counts_omitted_nodes():
    assert LARGE["omitted"] == len(expand_confounders(CONFOUNDERS, 6)) + 2 - len(LARGE["nodes"]) > 0


@pytest.mark.parametrize("diagram", [SMALL, LARGE])
@pytest.mark.parametrize("own_axes", [False, True])
def test_labels_fit_figure_without_overlap(diagram, own_axes):
    figure = plot_causal_graph(diagram, Figure(figsize=(6, 5)).subplots() if own_axes else None)
    FigureCanvasAgg(figure).draw()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == len(diagram["nodes"])
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_labels_preserve_special_characters():
    figure = plot_causal_graph(SMALL)
    figure.savefig(BytesIO(), format="svg")
    assert SPECIAL_CHARACTER_NAME in [text.get_text() for text in figure.axes[0].texts]
