import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rpsm_bridge import Study, StudyError, propensity_scores, run
from tests.studies import build_flat_study, generate_people

FOREST_NAME = "sklearn.ensemble.RandomForestClassifier"
FOREST_PARAMETERS = {"n_estimators": 5, "min_samples_leaf": 30}


class LookupClassifier:
    """Returns the label of a training row, and 0.5 for any other row."""

    def fit(self, inputs, treated):
        self.labels = dict(zip(map(tuple, inputs), treated, strict=True))

    def predict_proba(self, inputs):
        probability = np.array([self.labels.get(tuple(row), 0.5) for row in inputs])
        return np.column_stack([1 - probability, probability])


def compute_scores(seed=0, **propensity):
    study = build_flat_study(generate_people(), propensity=propensity, seed=seed)
    return propensity_scores(study).score


def read_study(directory, classifier, parameters="{}"):
    generate_people().to_csv(directory / "people.csv", index=False)
    (directory / "study.yaml").write_text(
        "entities: {P: {table: people.csv, key: id}}\n"
        "treatment: P.t\noutcome: P.y\nconfounders: [P.x, P.z]\n"
        f"propensity: {{classifier: {classifier}, parameters: {parameters}}}\n"
    )
    return Study.from_yaml(directory / "study.yaml")


@pytest.fixture(scope="module")
def forest_scores():
    return compute_scores(classifier=RandomForestClassifier(**FOREST_PARAMETERS, random_state=0))


def test_classifier_scores_only_held_out_units():
    assert (compute_scores(classifier=LookupClassifier()) == 0).all()


def test_classifier_argument_is_not_modified():
    compute_scores(classifier=(classifier := LookupClassifier()))
    assert not vars(classifier)


def test_forest_scores_correlate_with_true_logit(forest_scores):
    table = generate_people()
    assert forest_scores.corr(0.7 * table.x - 0.4 * table.z) > 0.7


def test_named_classifier_is_seeded_by_study(forest_scores):
    actual = compute_scores(classifier=FOREST_NAME, parameters=FOREST_PARAMETERS)
    pd.testing.assert_series_equal(actual, forest_scores)


def test_nested_classifier_is_seeded_by_study():
    def compute_pipeline_scores(random_state):
        forest = RandomForestClassifier(**FOREST_PARAMETERS, random_state=random_state)
        return compute_scores(seed=7, classifier=make_pipeline(StandardScaler(), forest))

    scores = compute_pipeline_scores(None)
    pd.testing.assert_series_equal(scores, compute_pipeline_scores(7))
    assert not scores.equals(compute_pipeline_scores(8))


def test_fitted_classifier_is_reset_before_cross_fitting(forest_scores):
    table = generate_people()
    forest = RandomForestClassifier(**FOREST_PARAMETERS, warm_start=True, random_state=0)
    forest.fit(table[["x", "z"]].to_numpy(), table.t)
    pd.testing.assert_series_equal(compute_scores(classifier=forest), forest_scores)


def test_numpy_integer_parameters_are_used_and_serialized(forest_scores):
    parameters = {name: np.int64(value) for name, value in FOREST_PARAMETERS.items()}
    propensity = {"classifier": FOREST_NAME, "parameters": parameters}
    result = run(build_flat_study(generate_people(), propensity=propensity), diagnostics=False)
    np.testing.assert_array_equal(result.units.score, forest_scores)
    assert json.dumps(result.study["propensity"]["parameters"]) == json.dumps(FOREST_PARAMETERS)


def test_parameters_in_study_file_have_python_types(tmp_path):
    text = (
        "{n_estimators: 5, min_samples_leaf: 0.1, bootstrap: false, criterion: entropy, "
        "max_depth: null, class_weight: {0: 1, 1: 2.5}}"
    )
    forest = RandomForestClassifier(
        5, min_samples_leaf=0.1, bootstrap=False, criterion="entropy", class_weight={0: 1, 1: 2.5}
    )
    actual = propensity_scores(read_study(tmp_path, FOREST_NAME, text)).score
    pd.testing.assert_series_equal(actual, compute_scores(classifier=forest))


@pytest.mark.parametrize(
    "name",
    [
        "collections.Counter",
        "RandomForestClassifier",
        "sklearn.datasets.make_classification",
        "sklearn.ensemble._forest.RandomForestClassifier",
        "sklearn.linear_model.LinearRegression",
        "sklearn.mixture.GaussianMixture",
        "sklearn.pipeline.Pipeline",
        "sklearn.svm.LinearSVC",
    ],
)
def test_study_file_accepts_only_exported_scikit_learn_classifier(tmp_path, name):
    with pytest.raises(StudyError, match="is not a scikit-learn classifier"):
        propensity_scores(read_study(tmp_path, name))


def test_study_file_does_not_import_module_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "local_model.py").write_text("raise AssertionError('imported')\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(StudyError, match="is not a scikit-learn classifier"):
        propensity_scores(read_study(tmp_path, "local_model.Classifier"))


def test_supplied_scores_are_used_and_missing_scores_exclude_units():
    table = generate_people().assign(ps=lambda rows: expit(rows.x).where(rows.id > 0))
    scores = propensity_scores(build_flat_study(table, propensity={"scores": "P.ps"}))
    np.testing.assert_allclose(scores.score[1:], table.x[1:])
    assert scores.excluded[0] == "supplied score is missing"
