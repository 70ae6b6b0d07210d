"""The terms of a flexible model: products of steps, hinges, levels, logarithms and columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from rpsm_bridge.runtime.arrays import Floats, Ints
from rpsm_bridge.runtime.partitions import map_in_process
from rpsm_bridge.variables.features import Scaling


class Shape(IntEnum):
    LINEAR = 0
    ABOVE = 1
    HINGE_ABOVE = 2
    LEVEL = 3
    BELOW = 4
    HINGE_BELOW = 5
    LOGARITHM = 6


class Factor(NamedTuple):
    """A function of one column of a `FeaturePool`. `cut` is on the standardised scale."""

    column: int
    shape: Shape = Shape.LINEAR
    cut: float = 0.0

    def transform_values(self, values: Floats) -> Floats:
        match self.shape:
            case Shape.LINEAR:
                return values
            case Shape.ABOVE:
                return (values >= self.cut) * 1.0
            case Shape.BELOW:
                return (values < self.cut) * 1.0
            case Shape.LEVEL:
                return (np.abs(values - self.cut) < 1e-9) * 1.0
            case Shape.HINGE_ABOVE:
                return np.maximum(values - self.cut, 0)
            case Shape.HINGE_BELOW:
                return np.maximum(self.cut - values, 0)
            case Shape.LOGARITHM:
                return np.log(np.maximum(values - self.cut, 1e-12))


type Term = tuple[Factor, ...]

_TEMPLATES = {
    Shape.LINEAR: "{name}",
    Shape.ABOVE: "({name} >= {cut})",
    Shape.BELOW: "({name} < {cut})",
    Shape.LEVEL: "({name} = {cut})",
    Shape.HINGE_ABOVE: "excess({name} over {cut})",
    Shape.HINGE_BELOW: "shortfall({name} under {cut})",
    Shape.LOGARITHM: "log({name})",
}


@dataclass(frozen=True, kw_only=True)
class PoolLayout:
    """Standardised columns from which terms are built.

    The first `covariate_count` are those of the design matrix, which every model holds. The rest
    enter only if selected. Next come `modifier_count` attributes of blocks, which matter only in
    products. `share_groups` lists the shares of each relational variable, `block_column` numbers
    the blocks, and an outcome model appends the treatment.
    """

    names: Sequence[str]
    scalings: Sequence[Scaling]
    covariate_count: int
    share_groups: Sequence[range] = ()
    modifier_count: int = 0
    block_column: int | None = None

    @property
    def screened_count(self) -> int:
        return self.covariate_count + self.modifier_count

    @property
    def column_count(self) -> int:
        return len(self.names)

    def list_covariate_terms(self) -> list[Term]:
        return [(Factor(index),) for index in range(self.covariate_count)]

    def format_term(self, term: Term) -> str:
        return " * ".join(map(self._format_factor, term))

    def _append_name(self, name: str) -> Self:
        scalings = [*self.scalings, Scaling(0.0, 1.0)]
        return replace(self, names=[*self.names, name], scalings=scalings)

    def _format_factor(self, factor: Factor) -> str:
        centre, scale = self.scalings[factor.column]
        # Rounding to the column's own precision prints a cut at zero as 0.
        cut = round(centre + scale * factor.cut, 6 - int(np.log10(scale))) + 0.0
        name = self.names[factor.column]
        if factor.shape == Shape.LOGARITHM and cut:
            name = f"{name} + {-cut:.4g}"
        return _TEMPLATES[factor.shape].format(name=name, cut=f"{cut:.4g}")


@dataclass(frozen=True, kw_only=True)
class FeaturePool(PoolLayout):
    """A pool whose columns are all in this process's memory."""

    columns: Sequence[Floats]

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    def select_rows(self, rows: Ints | slice) -> FeaturePool:
        return replace(self, columns=[column[rows] for column in self.columns])

    def append_column(self, name: str, values: Floats) -> FeaturePool:
        return replace(self._append_name(name), columns=[*self.columns, values])

    def replace_columns(self, columns: Mapping[int, Floats]) -> FeaturePool:
        return replace(
            self, columns=[columns.get(index, column) for index, column in enumerate(self.columns)]
        )

    def evaluate_terms(self, terms: Sequence[Term], scales: Floats | None = None) -> Floats:
        """Return a row per unit and a column per term, divided by `scales` if they are given."""
        return multiply_factors(self.columns, terms, self.row_count, scales).T

    def evaluate_scaled_terms(self, terms: Sequence[Term]) -> tuple[Floats, Floats]:
        """Return the terms divided by their scales, and those."""
        values = np.empty((len(terms), self.row_count))

        def fill_row(index: int) -> float:
            (product,) = multiply_factors(self.columns, [terms[index]], self.row_count)
            np.divide(product, scale := convert_variances(product.var()), out=values[index])
            return float(scale)

        scales = np.array(list(map_in_process(fill_row, range(len(terms)), self.row_count)))
        return values.T, scales


def multiply_factors(
    columns: Sequence[Floats] | Mapping[int, Floats],
    terms: Sequence[Term],
    row_count: int,
    scales: Floats | None = None,
) -> Floats:
    """Return a row per term. The empty term is 1."""
    values = np.empty((len(terms), row_count))
    for product, term in zip(values, terms, strict=True):
        factors = (factor.transform_values(columns[factor.column]) for factor in term)
        product[:] = next(factors, 1.0)
        for factor in factors:
            product *= factor
    if scales is not None:
        values /= scales[:, None]
    return values


def convert_variances(variances: Floats) -> Floats:
    """Return standard deviations. A constant has an infinite one, which scales it to 0."""
    standard_deviations = np.sqrt(variances)
    return np.where(standard_deviations > 1e-10, standard_deviations, np.inf)
