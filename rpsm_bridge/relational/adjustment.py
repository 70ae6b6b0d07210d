"""Check a study's covariates against the back-door criterion, given its declared model."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rpsm_bridge.errors import LimitError, StudyError
from rpsm_bridge.relational.back_doors import BackDoors, format_walk
from rpsm_bridge.relational.diagram import Diagram, build_diagram
from rpsm_bridge.relational.ground_graph import Node
from rpsm_bridge.relational.model import CausalModel
from rpsm_bridge.relational.paths import Path, Variable, list_blocking_paths
from rpsm_bridge.relational.suggestion import Suggestion, compute_hop_limit, suggest_settings
from rpsm_bridge.runtime.formatting import format_examples


@dataclass(frozen=True)
class AdjustmentCheck:
    """The result of checking a study against its causal model. Every value is a JSON type.

    Attributes
    ----------
    closed
        No ground graph has an open back-door path. The study is valid only if it also has
        no `descendants`.
    open_path
        A short back-door path that may be open, as text.
    descendants
        Covariates that the unit's own treatment may affect.
    mediators
        The descendants that may in turn affect the outcome.
    colliders
        Covariates, and variables that blocking holds fixed, that open a path as common effects.
    latent_covered, latent_open
        Latent attributes that blocking controls for, and those on an open back-door path.
    suggested_confounders, suggested_hops, suggested_exclude
        Settings that pass the check, with the study's blocking as it is and nothing under
        `include`. `suggested_hops` is None when none was found.
    findings
        The fields above as messages, the conclusion first.
    """

    closed: bool
    diagram: Diagram
    open_path: str | None = None
    descendants: list[str] = field(default_factory=list)
    mediators: list[str] = field(default_factory=list)
    colliders: list[str] = field(default_factory=list)
    latent_covered: list[str] = field(default_factory=list)
    latent_open: list[str] = field(default_factory=list)
    suggested_confounders: list[str] = field(default_factory=list)
    suggested_hops: int | None = None
    suggested_exclude: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def check_adjustment(
    model: CausalModel,
    *,
    treatment: Variable,
    outcome: Variable,
    covariates: Sequence[Variable],
    blocks: Sequence[Path],
    timed: Collection[str] = (),
) -> AdjustmentCheck:
    """Check a study against its model, for every skeleton at once.

    Parameters
    ----------
    model
        The declared dependencies and latent attributes.
    treatment, outcome
        Variables whose paths start at the unit entity.
    covariates
        The relational variables on which the study conditions. Those that a block determines
        may be omitted.
    blocks
        The paths on whose identifier the study blocks.
    timed
        Relationships filtered by each unit's cutoff. A path across one varies within a block.

    Returns
    -------
    AdjustmentCheck

    Raises
    ------
    StudyError
        If a variable is latent, or is more than one of treatment, outcome and covariate.
    LimitError
        If the graph or a search exceeds its size limit.
    """
    for variable in (treatment, outcome, *covariates):
        if variable.attribute in model.latent:
            raise StudyError(
                f"{variable.attribute} is declared latent, yet the study reads {variable}. "
                "Remove it from one or the other."
            )
    if treatment == outcome or {treatment, outcome}.intersection(covariates):
        raise StudyError(f"{treatment} and {outcome} must differ, and neither can be a covariate.")
    endpoints = (treatment.attribute, outcome.attribute)
    block_hops = (
        path.hops for path in (*blocks, *list_blocking_paths(model.schema, treatment.path.base))
    )
    hop_limit = max([compute_hop_limit(model, *endpoints) + outcome.path.hops, *block_hops])
    hops = max([hop_limit, *(covariate.path.hops for covariate in covariates)])
    back_doors = BackDoors(model, treatment, outcome, hops, timed)
    adjusted = [back_doors.graph.get_node(covariate) for covariate in dict.fromkeys(covariates)]
    block_constants = back_doors.list_block_constant_nodes(blocks)
    descendants = [node for node in adjusted if back_doors.is_treatment_descendant(node)]

    if unknown := [attribute for attribute in endpoints if attribute not in model.attribute_graph]:
        conclusion = "The covariates cannot be checked: the model must hold treatment and outcome."
        return AdjustmentCheck(
            closed=False,
            diagram=build_diagram(back_doors, adjusted, block_constants, []),
            descendants=_format_unique(descendants),
            findings=[conclusion, *map(model.format_unmentioned_attribute, unknown)],
        )

    given = list(dict.fromkeys([*adjusted, *block_constants]))
    walk = back_doors.find_open_walk(given)
    mediators = [
        node
        for node in descendants
        if back_doors.find_directed_path(node, back_doors.outcome) is not None
    ]
    colliders = [node for node in back_doors.remove_colliders(given) if node]
    colliders += [node for node in descendants if back_doors.is_common_effect(node, given)]
    latent_open = [
        attribute
        for attribute in model.latent
        if back_doors.find_open_walk(given, through=attribute)
    ]
    covered = [
        n.attribute
        for n in block_constants
        if n.attribute in model.latent and back_doors.is_relevant_ancestor(n)
    ]
    try:
        # Search at hop_limit, not hops: a study with the suggested settings is checked there.
        suggestion, suggestion_text = _find_suggestion(
            BackDoors(model, treatment, outcome, hop_limit, timed), blocks
        )
    except LimitError as error:
        suggestion, suggestion_text = (
            None,
            f"The model is too large to search for settings. {error}",
        )
    check = AdjustmentCheck(
        closed=walk is None,
        diagram=build_diagram(back_doors, adjusted, block_constants, walk or []),
        open_path=format_walk(walk) if walk else None,
        descendants=_format_unique(descendants),
        mediators=_format_unique(mediators),
        colliders=_format_unique(colliders),
        latent_covered=_format_unique(
            attribute for attribute in covered if attribute not in latent_open
        ),
        latent_open=_format_unique(latent_open),
        suggested_confounders=suggestion.confounders if suggestion else [],
        suggested_hops=suggestion.hops if suggestion else None,
        suggested_exclude=suggestion.exclude if suggestion else [],
    )
    return replace(
        check,
        findings=[
            *_format_conclusions(check),
            suggestion_text,
            *_format_warnings(back_doors, adjusted, block_constants),
        ],
    )


def _format_unique(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(map(str, values)))


def _find_suggestion(
    back_doors: BackDoors, blocks: Sequence[Path]
) -> tuple[Suggestion | None, str]:
    """Return settings that pass with `blocks`, or None, and a message with any alternative."""
    if suggestion := suggest_settings(back_doors, blocks):
        if not suggestion.confounders:
            return suggestion, "With blocking as it is, this model needs no covariates at all."
        return suggestion, f"These settings suffice, at the smallest threshold found: {suggestion}."
    all_blocks = list_blocking_paths(back_doors.model.schema, back_doors.graph.perspective)
    alternative_blocks = [option for option in (all_blocks, []) if set(option) != set(blocks)]
    options = [(option, False) for option in alternative_blocks] + [
        (option, True) for option in (blocks, *alternative_blocks)
    ]
    for candidate_blocks, neighbours in options:
        if alternative := suggest_settings(back_doors, candidate_blocks, neighbours=neighbours):
            blocking_setting = (
                ""
                if candidate_blocks is blocks
                else f"; blocking: {str(bool(candidate_blocks)).lower()}"
            )
            if alternative.neighbours:
                return None, (
                    "Closing every back-door path would take other units' treatments or outcomes, "
                    f"of which `include` accepts only the treatments: "
                    f"{'; '.join(alternative.neighbours)}."
                )
            settings = f"{alternative}{blocking_setting}"
            return (
                None,
                f"Confounders and hops alone do not suffice. These do: {settings}.",
            )
    return None, (
        f"No choice of observed covariates within {back_doors.graph.hops} hops was found that "
        "closes every back-door path, with blocking or without."
    )


def _format_conclusions(check: AdjustmentCheck) -> Iterator[str]:
    if not check.closed:
        yield f"The covariates leave a back-door path open: {check.open_path}."
    elif not check.descendants:
        yield (
            "The covariates close every back-door path, provided that the declared model is "
            "right and that the aggregates capture what matters about each set of neighbours."
        )
    sentences = {
        "The treatment may affect these covariates, so list them under exclude": check.descendants,
        "Mediators, which would absorb part of the effect": check.mediators,
        "Colliders, which open a path when they are held fixed": check.colliders,
        "Latent attributes that blocking covers": check.latent_covered,
        "Latent attributes on an open back-door path": check.latent_open,
    }
    yield from (f"{label}: {'; '.join(names)}." for label, names in sentences.items() if names)


def _format_warnings(
    back_doors: BackDoors, adjusted: Sequence[Node], block_constants: Sequence[Node]
) -> Iterator[str]:
    """Yield warnings that affect the interpretation but open no back-door path."""
    model, treatment = back_doors.model, back_doors.treatment
    if affected := [node for node in block_constants if back_doors.is_treatment_descendant(node)]:
        yield (
            f"Blocking holds fixed {format_examples(affected)}, which the treatment may affect. "
            "Any effect that passes that way is left out of the estimate."
        )
    others = (
        n for n in back_doors.graph.nodes if n.attribute == treatment.attribute and n != treatment
    )
    if spillover := next(
        (n for n in others if back_doors.find_directed_path(n, back_doors.outcome) is not None),
        None,
    ):
        yield (
            f"Other units' treatments, such as {spillover}, may affect the outcome. The estimate "
            "is of a unit's own treatment, not of treating everyone, and its standard error "
            "does not allow for this interference."
        )
    attributes = dict.fromkeys(node.attribute for node in adjusted)
    if unknown := [attribute for attribute in attributes if attribute not in model.attribute_graph]:
        yield (
            f"No dependency mentions {format_examples(unknown, 20)}, which the check therefore "
            "takes to be unrelated to everything else. Check the spelling."
        )
