"""A methods paragraph that a paper can start from."""

from collections.abc import Iterator

from rpsm_bridge.report.designs import describe_design
from rpsm_bridge.report.messages import (
    WITHIN_SETS_TERM,
    describe_imputation,
    format_list,
)
from rpsm_bridge.report.spillover import describe_method
from rpsm_bridge.results.record import Record, get_primary_estimate
from rpsm_bridge.runtime.formatting import format_count

# Each reference, by the text with which the paragraph cites it.
_REFERENCES = {
    "Arbour et al.": "Arbour, D., Marazopoulou, K., Garant, D. and Jensen, D. (2014). Propensity "
    "score matching for causal inference with relational data. Conference on Uncertainty in "
    "Artificial Intelligence, 25-34.",
    "Gastwirth et al.": "Gastwirth, J. L., Krieger, A. M. and Rosenbaum, P. R. (2000). Asymptotic "
    "separability in sensitivity analysis. Journal of the Royal Statistical Society, Series B, "
    "62, 545-555.",
    "Hainmueller 2012": "Hainmueller, J. (2012). Entropy balancing for causal effects: a "
    "multivariate reweighting method to produce balanced samples in observational studies. "
    "Political Analysis, 20, 25-46.",
    "Hansen and Klopfer": "Hansen, B. B. and Klopfer, S. O. (2006). Optimal full matching and "
    "related designs via network flows. Journal of Computational and Graphical Statistics, 15, "
    "609-627.",
    "Holm 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics, 6, 65-70.",
    "Iacus et al.": "Iacus, S. M., King, G. and Porro, G. (2012). Causal inference without "
    "balance checking: coarsened exact matching. Political Analysis, 20, 1-24.",
    "Rosenbaum and Rubin": "Rosenbaum, P. R. and Rubin, D. B. (1983). The central role of the "
    "propensity score in observational studies for causal effects. Biometrika, 70, 41-55.",
}
_SCORE_MATCHING = (
    "relational propensity score matching (Arbour et al. 2014; Rosenbaum and Rubin 1983)"
)
_APPROACHES = {
    "cem": "coarsened exact matching (Iacus et al. 2012) on covariates after Arbour et al. (2014),",
    "entropy": "entropy balancing (Hainmueller 2012) on covariates after Arbour et al. (2014),",
}
_MAX_PATH_NAMES = 8
_ERRORS = {
    "classical": "classical standard errors",
    "clustered": "{}",
    "network": "{} and widened for network dependence",
}
_PAIR_RATIO = "{} controls per treated unit"
_RESTRICTIONS = {
    "exact": "exact matching on {}",
    "mahvars": "Mahalanobis distance on {}",
    "min_controls": "a minimum of {} controls per treated unit",
    "max_controls": "a maximum of {} controls per treated unit",
}


def format_methods(record: Record) -> str:
    study, versions, matching = record.study, record.versions, record.study["matching"]
    sentences = [
        f"We used {_APPROACHES.get(matching['method'], _SCORE_MATCHING)} as implemented in "
        f"rpsm_bridge {versions['rpsm_bridge']}, with the {study['preset']} preset.",
        *_describe_definitions(record),
        *_describe_confounders(record),
        *_describe_paths(record),
    ]
    if study["exclude"]:
        sentences.append(f"We left out {format_list(study['exclude'])}.")
    if study["cutoff"] is not None:
        window = f", and within {study['lookback']} of it," if study["lookback"] else ""
        sentences.append(f"Only dated links from before {study['cutoff']}{window} were used.")
    if any(row["undefined"] and not row["reason_code"] for row in record.dictionary):
        sentences.append(
            "Undefined values had bins of their own."
            if matching["method"] == "cem"
            else "Undefined values were set to the mean and flagged by indicators."
        )
    sentences.append(describe_design(record))
    restrictions = [
        text.format(format_list(value) if isinstance(value, list) else f"{value:.3g}")
        for option, text in _RESTRICTIONS.items()
        if (value := matching.get(option))
    ]
    ratio = "up to {} partners per unit" if matching["method"] == "nearest" else _PAIR_RATIO
    restrictions += [ratio.format(matching["ratio"])] * (matching["ratio"] > 1)
    restrictions += [_describe_bins(matching["cutpoints"])] if matching["method"] == "cem" else []
    restrictions += ["trimming to common support"] * (matching["discard"] != "none")
    if restrictions:
        sentences.append(f"The design used {format_list(restrictions)}.")
    unit_counts = f"{record.n_matched:,} of {record.n_units:,} units"
    if matching["method"] not in ("full", "pair"):
        sentences.append(f"The design retains {unit_counts}.")
    else:
        sentences.append(
            f"The sets are optimal, by optmatch {versions['optmatch']} (Hansen and Klopfer 2006), "
            f"and hold {unit_counts}."
        )
    if not record.estimates:
        return " ".join([*sentences, "No outcome was read."])
    sentences += filter(None, [describe_method(record), _describe_estimator(record)])
    sentences += _describe_effects(record)
    if cluster := study.get("cluster"):
        sentences.append(f"The standard errors also allow for clustering by {cluster}.")
    if record.imputed:
        sentences.append(describe_imputation(record))
    if record.rosenbaum:
        sentences.append("Bounds on hidden bias follow Gastwirth et al. (2000).")
    return " ".join(sentences)


def list_references(record: Record) -> list[str]:
    paragraph = format_methods(record)
    return [reference for citation, reference in _REFERENCES.items() if citation in paragraph]


def _describe_bins(cutpoints: object) -> str:
    if isinstance(cutpoints, dict):
        return f"the binnings {'; '.join(f'{name}: {rule}' for name, rule in cutpoints.items())}"
    return "Sturges' rule for the bins" if cutpoints == "cem" else f"the binning {cutpoints}"


def _describe_effects(record: Record) -> Iterator[str]:
    if record.from_saved_design:
        yield (
            "The design was fitted without the outcomes. Units without an outcome were then "
            "excluded, with any set that this left with one group."
        )
    if record.survival_curves:
        yield (
            "For survival times we estimated weighted Kaplan-Meier curves, the marginal hazard "
            "ratio of a weighted Cox model, and the difference in restricted mean survival; their "
            "influence values served as the outcome of the adjustment."
        )
    if placebos := [row["outcome"] for row in record.outcomes if row["role"] == "placebo"]:
        yield f"We used {format_list(placebos)} as placebo outcome{'s' * (len(placebos) > 1)}."
    if len(record.outcomes) > 1:
        yield "P-values were corrected for the number of outcomes (Holm 1979)."
    if variables := [test["variable"] for test in record.subgroup_tests]:
        yield (
            f"We estimated effects by {format_list(variables)} under the same weights, and "
            "compared the levels by a Wald test."
        )


def _describe_definitions(record: Record) -> Iterator[str]:
    """Describe derived variables, row filters, the population and panels."""
    study = record.study
    if variables := study.get("variables"):
        yield f"We defined {'; '.join(f'{name} as {text}' for name, text in variables.items())}."
    for name, spec in (*study["entities"].items(), *study["relationships"].items()):
        if condition := spec.get("where"):
            yield f"Only the rows of {name} with {condition} were read."
        if panel := spec.get("panel"):
            yield (
                f"{name} formed a panel of {panel['unit']} by {panel['time']}, and no covariate "
                "used a later row."
            )
            if f"{name}." in study["treatment"]:
                yield f"The standard errors allow for clustering by {panel['unit']}."
    if population := study.get("population"):
        yield f"The population was the units with {population}; the others remained neighbours."


def _describe_confounders(record: Record) -> Iterator[str]:
    if names := [row["confounder"] for row in record.confounders if row["used"]]:
        if record.study["propensity"]["scores"]:
            yield f"The covariates, which were not part of the score, were {format_list(names)}."
        else:
            yield f"The confounders were {format_list(names)}."


def _describe_paths(record: Record) -> Iterator[str]:
    """Describe the relational covariates of the model. `hops` does not bound their paths."""
    rows = [
        row
        for row in record.dictionary
        if row["hops"] and row["kind"] != "identifier" and not row["reason_code"]
    ]
    if not rows:
        return
    paths = list(dict.fromkeys(str(row["path"]) for row in rows))
    hops = format_count(max(row["hops"] or 0 for row in rows), "hop")
    path_list = f": {format_list(paths)}" if len(paths) <= _MAX_PATH_NAMES else ""
    path_count = format_count(len(paths), "relational path")
    yield f"Covariates were built along {path_count} of up to {hops}{path_list}."
    aggregates = ("degree" if row["kind"] == "degree" else row["aggregate"] for row in rows)
    if names := list(dict.fromkeys(filter(None, aggregates))):
        yield f"Related instances were summarised by {format_list(names)}."


def _describe_estimator(record: Record) -> str:
    estimator = (
        "We regressed the outcome on treatment and matched set"
        if record.primary_term == WITHIN_SETS_TERM
        else f"We report the {record.primary_term} estimate"
    )
    if record.primary_term == "adjusted":
        term_count = format_count(len(get_primary_estimate(record)["products"]), "further term")
        estimator = (
            f"We fitted the outcome on the treatment, the score's inputs and {term_count} chosen "
            "by forward selection, and compared the adjusted outcomes under the design"
        )
    error_type = get_primary_estimate(record)["error_type"]
    if error_type is None or record.p_value is None:
        return f"{estimator}; the data did not support a test."
    robust_errors = (
        "standard errors clustered on matched set"
        if record.design_structure == "one_to_k"
        else "standard errors robust to heteroscedasticity"
    )
    if (
        record.primary_term == "adjusted"
        and record.exposure
        and record.exposure["kind"] == "cluster"
    ):
        robust_errors = f"standard errors clustered on {record.exposure['unit']}"
    errors = _ERRORS.get(error_type, f"{error_type} standard errors").format(robust_errors)
    return f"{estimator}, with {errors}, and tested at alpha {record.study['alpha']:g}."
