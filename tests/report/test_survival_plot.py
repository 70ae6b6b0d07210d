"""The figure of survival curves."""

import pytest

from rpsm_bridge.estimation.survival_curves import estimate_survival_curves
from rpsm_bridge.report.survival import plot_survival_curves
from tests.estimation.test_survival import draw_follow_up


@pytest.fixture(scope="module")
def points():
    return estimate_survival_curves(*draw_follow_up(0), "ATT", 12, 0.05)


def test_survival_plot_labels_both_arms(points):
    figure = plot_survival_curves(points, time_label="Days", estimand="ATT", alpha=0.05)
    lines = {line.get_label(): list(line.get_ydata()) for line in figure.axes[0].lines}
    assert lines == {
        name: [point["survival"] for point in points if point["treated"] == is_treated]
        for name, is_treated in (("Treated", True), ("Controls", False))
    }


def test_survival_plot_renders_time_label_as_plain_text(points):
    figure = plot_survival_curves(points, time_label=r"$\unknown$", estimand="ATT", alpha=0.05)
    assert figure._repr_png_().startswith(b"\x89PNG")
