"""Scores from the user's own column or classifier."""

from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
from scipy.special import logit

from rpsm_bridge.errors import DataError, DesignError, LimitError, StudyError
from rpsm_bridge.models.propensity import ScoreFit
from rpsm_bridge.runtime.arrays import Bools, Floats
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.runtime.parallel import map_tasks
from rpsm_bridge.study.options import PropensityOptions
from rpsm_bridge.variables.cost import MAX_CELLS
from rpsm_bridge.variables.features import DesignMatrix, check_collection
from rpsm_bridge.variables.table import Column

# Trees can answer exactly 0 or 1, which has no logit.
_EXTREME = 1e-6


def parse_supplied_logits(column: Column) -> Floats:
    name, values = column.name, column.values
    if column.levels is not None:
        raise DataError(f"{name} holds categories, but `propensity.scores` needs probabilities.")
    if (bad := (values <= 0) | (values >= 1)).any():
        raise DataError(
            f"{name} has {format_count(int(bad.sum()), 'value')} not strictly between 0 and 1, "
            f"such as {format_examples(values[bad])}. Give probabilities of treatment, not logits."
        )
    return logit(values)


def fit_classifier_scores(
    options: PropensityOptions, matrix: DesignMatrix, treated: Bools, seed: int
) -> ScoreFit:
    """Each unit is scored by a copy of the classifier that was fitted without it."""
    classifier = _build_classifier(options, seed)
    if (min_group_size := min(treated.sum(), (~treated).sum())) < options.folds:
        raise DesignError(
            f"{options.folds} folds need more than {min_group_size} units in each group."
        )
    levels = sum(int(block.max()) + 1 for block in matrix.blocks.values())
    if levels * len(treated) > MAX_CELLS:
        raise LimitError(
            f"A classifier needs a column for each of {levels:,} identifier levels, which is too "
            "many. Set `blocking: false` and list the identifier under `matching.exact`."
        )
    check_collection(matrix, "`propensity.classifier`")
    dummies = (block[:, None] == np.arange(block.max() + 1) for block in matrix.blocks.values())
    inputs = np.hstack([np.asarray(matrix.values), *dummies])
    order = np.lexsort((np.random.default_rng(seed).random(len(treated)), treated))
    fold = np.argsort(order) % options.folds
    held_out = [fold == number for number in range(options.folds)]
    predictions = map_tasks(
        _predict_fold, held_out, shared=(classifier, inputs, treated), description="Cross-fitting"
    )
    probability = np.empty(len(treated))
    for rows, prediction in zip(held_out, predictions, strict=True):
        probability[rows] = prediction
    method = f"{type(classifier).__name__}, cross-fitted in {options.folds} folds"
    return ScoreFit(logit(probability.clip(_EXTREME, 1 - _EXTREME)), method)


def _build_classifier(options: PropensityOptions, seed: int) -> Any:
    """Return an unfitted classifier, with `seed` in every `random_state` that is unset."""
    classifier = options.classifier
    try:
        if isinstance(classifier, str):
            classifier = _import_classifier(classifier)(**options.parameters)
        if not hasattr(classifier, "get_params"):
            return deepcopy(classifier)
        classifier = import_module("sklearn.base").clone(classifier)
        unseeded = [
            name
            for name, value in classifier.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return classifier.set_params(**dict.fromkeys(unseeded, seed))
    except (TypeError, ValueError, RuntimeError, AttributeError, ImportError) as error:
        raise StudyError(f"`propensity.classifier` and `parameters`: {error}") from None


def _import_classifier(name: str) -> type:
    """A study file must not run code, so only scikit-learn's exported classifiers qualify.

    That excludes `Pipeline`, whose `memory` parameter writes files and unpickles them.
    """
    package, _, qualified_name = name.partition(".")
    module_name, _, class_name = qualified_name.partition(".")
    with suppress(ImportError):
        if package == "sklearn" and module_name in import_module("sklearn").__all__:
            value = getattr(import_module(f"sklearn.{module_name}"), class_name, None)
            if (
                isinstance(value, type)
                and issubclass(value, import_module("sklearn.base").ClassifierMixin)
                and hasattr(value, "predict_proba")
            ):
                return value
    raise StudyError(
        f"{name!r} is not a scikit-learn classifier. Install scikit-learn and give a public "
        "name, such as 'sklearn.ensemble.RandomForestClassifier'. From Python, pass any object."
    )


def _predict_fold(classifier: Any, inputs: Floats, treated: Bools, held_out: Bools) -> Floats:
    fitted = deepcopy(classifier)
    try:
        fitted.fit(inputs[~held_out], treated[~held_out].astype(int))
        probability = np.asarray(fitted.predict_proba(inputs[held_out]), np.float64)[:, 1]
    except Exception as error:
        raise StudyError(f"The classifier failed: {error}") from error
    if not ((probability >= 0) & (probability <= 1)).all():
        raise StudyError("The classifier's `predict_proba` gave values that are not probabilities.")
    return probability
