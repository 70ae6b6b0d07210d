"""The registry of design methods, by the value of `matching.method`."""

from rpsm_bridge.design.methods.cem import build_cem_design
from rpsm_bridge.design.methods.entropy import build_entropy_design
from rpsm_bridge.design.methods.nearest import build_nearest_design
from rpsm_bridge.design.methods.optimal import build_optimal_design
from rpsm_bridge.design.methods.subclass import build_subclass_design
from rpsm_bridge.design.types import DesignMethod

DESIGN_METHODS: dict[str, DesignMethod] = {
    "full": build_optimal_design,
    "pair": build_optimal_design,
    "nearest": build_nearest_design,
    "subclass": build_subclass_design,
    "cem": build_cem_design,
    "entropy": build_entropy_design,
}
