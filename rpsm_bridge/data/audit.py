"""Validation report on a study's data, without estimation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rpsm_bridge.data.dataset import Dataset
from rpsm_bridge.data.load import DatasetLoader
from rpsm_bridge.errors import StudyError
from rpsm_bridge.plan.build import build_data_request
from rpsm_bridge.relational.schema import Step
from rpsm_bridge.runtime.arrays import Ints
from rpsm_bridge.runtime.formatting import format_count, format_examples
from rpsm_bridge.study import Study


@dataclass(frozen=True)
class Audit:
    """All validation problems, with statistics for the data that could be loaded."""

    problems: tuple[str, ...]
    dataset: Dataset | None = None
    notes: tuple[str, ...] = ()
    figures: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def summary(self) -> str:
        sections = [*self.figures, ("Notes", self.notes), ("Problems", self.problems)]
        texts = ["\n  ".join([title, *lines]) for title, lines in sections if lines]
        conclusion = format_count(len(self.problems), "problem") if self.problems else "No problems"
        return "\n\n".join([*texts, f"{conclusion} found."])


def audit(study: Study) -> Audit:
    """Run the checks of `load_dataset`, and report the problems instead of raising.

    Parameters
    ----------
    study
        The study whose tables are read.

    Returns
    -------
    Audit
        Its notes and problems quote example keys and values, unlike the notes of a result.
    """
    try:
        loader = DatasetLoader(build_data_request(study))
    except StudyError as error:
        return Audit((str(error),))
    loader.load_tables()
    problems, examples = loader.log.problems, loader.log.note_examples
    notes = [
        f"{note} Examples: {examples[note]}" if note in examples else note
        for note in loader.log.notes
    ]
    figures = {
        "Entities": [f"{name}: {len(keys):,}" for name, keys in loader.keys.items()],
        "Relationships": _describe_relationships(loader),
        "Units": _describe_units(loader),
        "Attributes": [
            f"{name}: {_describe_values(values)}" for name, values in loader.attributes.items()
        ],
    }
    return Audit(
        tuple(problems),
        None if problems else loader.build_dataset(),
        tuple(dict.fromkeys(notes)),
        tuple((title, tuple(lines)) for title, lines in figures.items()),
    )


def _count_degrees(loader: DatasetLoader, step: Step) -> Ints:
    """The number of the relationship's instances at each of the step's starting points."""
    links, size = loader.links[step.relationship], len(loader.keys[step.start])
    ends = {"forward": [links.source], "backward": [links.target]}
    starts = ends.get(step.direction, [links.source, links.target])
    return np.sum([np.bincount(numbers, minlength=size) for numbers in starts], axis=0)


def _describe_relationships(loader: DatasetLoader) -> Iterator[str]:
    for name, links in loader.links.items():
        yield f"{name}: {format_count(len(links.source), 'link')}"
        for step in loader.request.schema.steps:
            if step.relationship == name:
                degrees = _count_degrees(loader, step)
                yield (
                    f"  per {step.start}{step.label.removeprefix(name).replace(':', ', ')}: "
                    f"min {degrees.min():,}, median {np.median(degrees):,g}, "
                    f"max {degrees.max():,}; {(degrees == 0).sum():,} with none"
                )
        if links.time is not None and loader.window:
            start, end = loader.window
            yield (
                f"  {(links.time >= end.max()).sum():,} at or after the last cutoff; "
                f"{(links.time < start.min()).sum():,} before the first look-back window"
            )


def _describe_units(loader: DatasetLoader) -> Iterator[str]:
    request, treated = loader.request, loader.treated
    if request.treatment and treated is not None:
        yield (
            f"{request.treatment.name}: {(treated == 1).sum():,} treated, "
            f"{(treated == 0).sum():,} control, {np.isnan(treated).sum():,} blank"
        )
    for name, outcome in loader.outcomes.items():
        yield f"{name}: {_describe_values(pd.Series(outcome))}"
    steps = request.schema.list_steps_from(request.unit)
    if steps and all(step.relationship in loader.links for step in steps):
        isolated = np.all([_count_degrees(loader, step) == 0 for step in steps], axis=0)
        yield f"Isolated, with no link of any kind: {isolated.sum():,}"


def _describe_values(values: pd.Series) -> str:
    missing_text = f"{values.isna().sum():,} blank"
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = values.cat.categories
        level_count = format_count(len(levels), "level")
        return f"categorical, {level_count} ({format_examples(levels)}); {missing_text}"
    return f"numeric, from {values.min():g} to {values.max():g}; {missing_text}"
