"""The HTML report, and the short form that notebooks show."""

import warnings
from base64 import b64encode
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from rpsm_bridge.report import designs, effect_plots, effects, messages, methods, plots, spillover
from rpsm_bridge.report.causal_graph import plot_causal_graph
from rpsm_bridge.report.schema import plot_schema
from rpsm_bridge.report.spillover_plot import plot_exposure
from rpsm_bridge.results.record import Record, get_primary_estimate
from rpsm_bridge.results.redaction import redact_record

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(record: Record, template: str) -> str:
    return _templates.get_template(template).render(
        result=redact_record(record),
        primary=get_primary_estimate(record) if record.estimates else None,
        designs=designs,
        effects=effects,
        effect_plots=effect_plots,
        messages=messages,
        plots=plots,
        spillover=spillover,
        plot_exposure=plot_exposure,
        methods=methods,
        plot_schema=plot_schema,
        plot_causal_graph=plot_causal_graph,
        encode_figure=_encode_figure,
    )


def _encode_figure(figure: Figure) -> str:
    """Return an SVG data URL. The browser renders its text, with more glyphs than Matplotlib."""
    image = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rpsm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
