"""The dataset of a study, with every attribute that its plan reads."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.data.load import load_dataset
from rpsm_bridge.data.table import Table
from rpsm_bridge.data.validation_log import ValidationLog
from rpsm_bridge.data.values import ParsedColumn, parse_column, parse_outcome, parse_treatment
from rpsm_bridge.errors import DataError, RpsmError
from rpsm_bridge.expressions.columns import convert_series
from rpsm_bridge.expressions.evaluator import Values
from rpsm_bridge.plan.types import DataRequest, RoleSpec
from rpsm_bridge.relational.schema import Attribute
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.study.definitions import POPULATION, Definition
from rpsm_bridge.variables.cutoffs import check_own_links
from rpsm_bridge.variables.definitions import DefinitionEvaluator, follow_path
from rpsm_bridge.variables.panels import PanelDataset, build_panel


def prepare_dataset(request: DataRequest) -> Dataset:
    """Load the tables, then compute the derived attributes, treatment and outcomes."""
    stored_request = request.select_stored_roles()
    try:
        dataset = load_dataset(stored_request)
    except DataError as error:
        raise _mark_unknown_column(error, request.definitions) from None
    dataset = add_derived_attributes(dataset, request)
    units = dataset.units
    is_included = np.ones(len(units.input_order), np.bool_)
    if (population := dataset.attributes.get(Attribute(request.unit, POPULATION))) is not None:
        is_included = population.to_numpy() != 0
    check_own_links(dataset, request.paths, request.time_columns, is_included)
    if request.treatment and not stored_request.treatment:
        values = _get_role_values(dataset, request.treatment)
        parsed = _parse_role(dataset, request.treatment, values)
        treated = parse_treatment(parsed, request.treatment.level, ValidationLog())
        units = replace(units, treated=treated[np.argsort(units.input_order)])
    stored = dict(zip((role.name for role in stored_request.outcomes), units.outcomes, strict=True))
    outcomes = tuple(
        stored[role.name] if role.name in stored else _compute_outcome(dataset, role)
        for role in request.outcomes
    )
    return replace(dataset, units=replace(units, outcomes=outcomes))


def add_derived_attributes(dataset: Dataset, request: DataRequest) -> Dataset:
    """Return a copy of `dataset` with the periods of its panels and `request.definitions`."""
    panels = {
        entity: build_panel(dataset, entity, spec.panel)
        for entity, spec in request.entities.items()
        if spec.panel
    }
    attributes = dict(dataset.attributes)
    if panels:
        periods = {entity: panel.times for entity, panel in panels.items()}
        dataset = PanelDataset(**vars(dataset), periods=periods)
    dataset = replace(dataset, attributes=attributes)
    for definition in request.definitions:
        evaluator = DefinitionEvaluator(definition, dataset, panels, request.time_columns)
        attributes[definition.attribute] = pd.Series(evaluator.compute_values(), copy=False)
    return dataset


def _get_role_values(dataset: Dataset, role: RoleSpec) -> Values:
    """Return the role's value per unit. As for a stored role, no cutoff or period applies."""
    values = convert_series(dataset.attributes[role.variable.attribute])
    undated = Dataset(dataset.keys, dataset.links, {}, replace(dataset.units, window=None))
    values = follow_path(undated, role.variable.path, values)
    if pd.isna(values).all():
        raise DataError(f"{role.name} is missing for every unit. Check its expression.")
    return values


def _parse_role(dataset: Dataset, role: RoleSpec, values: Values) -> ParsedColumn:
    """Return `values` as a column in input order, so that messages give the user's row numbers."""
    array = pa.array(np.asarray(values[dataset.units.input_order]), from_pandas=True)
    return parse_column(Table([role.name], {0: array}, name="`variables`").get_column(role.name))


def _compute_outcome(dataset: Dataset, role: RoleSpec) -> Floats:
    values = _get_role_values(dataset, role)
    if role.level is None and not isinstance(values, pd.Categorical):
        return values
    outcome = parse_outcome(_parse_role(dataset, role, values), role.level, ValidationLog())
    return outcome[np.argsort(dataset.units.input_order)]


def _mark_unknown_column(error: DataError, definitions: Sequence[Definition]) -> RpsmError:
    """Add the expression to the loader's error, if that is about a column which it names."""
    for definition in definitions:
        for span, variable in definition.bindings.items():
            if f"no column {variable.name!r}" in str(error):
                names = [other.attribute.name for other in definitions if other is not definition]
                matches = get_close_matches(variable.name, names, n=1)
                hint = f" Did you mean the variable {matches[0]!r}?" if matches else ""
                return definition.expression.build_error(span, f"{error}{hint}", DataError)
    return error
