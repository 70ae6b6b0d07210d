"""A study's plan as plain text."""

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.plan.types import CovariatePlan
from rpsm_bridge.relational.paths import Path
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.report.text import format_table
from rpsm_bridge.runtime.formatting import format_count
from rpsm_bridge.variables.cost import MAX_WALKS


def format_plan(plan: CovariatePlan, costs: dict[Path, int], dataset: Dataset) -> str:
    categories = {
        attribute: len(values.cat.categories)
        for attribute, values in dataset.attributes.items()
        if values.dtype == "category"
    }
    sections, covariate_count = [], 0
    for path in plan.paths:
        rows: dict[str, str] = {}
        for spec in plan.select_paths([path]).covariates:
            attribute = Attribute(path.terminal, spec.attribute or "")
            if levels := categories.get(attribute) if spec.aggregate else None:
                name = f"share({spec.source} = ...)"
                covariate_count += levels * (name not in rows)
                rows[name] = f"{spec.origin}; {format_count(levels, 'level')}"
            if not levels or spec.aggregate in ("mode", "count"):
                covariate_count += 1
                rows[spec.name] = spec.origin
        row_count = format_count(costs[path], "row")
        heading = f"{path}: {format_count(path.hops, 'hop')}, up to {row_count} to visit"
        table = format_table([[f"  {name}", origin] for name, origin in rows.items()], 2)
        sections.append(f"{heading}\n{table}")
    if plan.omitted:
        omitted_rows = [[f"  {omission.name}", str(omission.reason)] for omission in plan.omitted]
        sections.append(f"Left out\n{format_table(omitted_rows, 2)}")
    sections.append(
        f"{format_count(covariate_count, 'covariate')} on "
        f"{format_count(len(plan.paths), 'path')}. Up to "
        f"{sum(costs.values()):,} rows to visit; the limit is {MAX_WALKS:,}."
    )
    return "\n\n".join(sections)
