"""A result as plain text."""

from collections.abc import Iterator
from textwrap import fill

import pandas as pd

from rpsm_bridge.report import designs, effects, messages, spillover
from rpsm_bridge.results.record import Record

WIDTH = 96


def format_overview(record: Record) -> str:
    """Return the start of the summary: the finding, its warnings and the estimates."""
    sections = [
        f"{messages.format_title(record)} ({record.study['preset']} preset)",
        _format_checks(effects.list_leading_warnings(record)),
        format_paragraph(messages.format_finding(record)),
        _format_checks(messages.list_confounder_warnings(record)),
        *([format_table(messages.build_estimate_table(record))] if record.estimates else []),
    ]
    return "\n\n".join(filter(None, sections))


def format_summary(record: Record) -> str:
    sections = [
        format_overview(record),
        *_iterate_effect_sections(record),
        format_table(messages.build_flow_table(record)),
        *map(format_table, spillover.list_recipient_tables(record)),
        format_paragraph(designs.describe_design(record)),
        "\n".join(messages.list_effective_sizes(record)),
        *([format_table(messages.build_sweep_table(record))] if record.sweep else []),
        _format_checks(messages.list_checks(record)),
    ]
    return "\n\n".join(filter(None, sections))


def format_comparison(comparison: pd.DataFrame) -> str:
    """Format the table of `compare_designs`, with the reason for each refusal."""
    legend = (
        "ESS is the effective sample size, SMD a covariate's absolute standardised difference, and "
        "KS its Kolmogorov-Smirnov distance."
    )
    notes = (f"{row.design}: {row.note}" for row in comparison.itertuples() if row.note)
    checks = [messages.Check(text) for text in (legend, *notes)]
    return f"{format_table(designs.build_comparison_table(comparison))}\n\n{_format_checks(checks)}"


def _iterate_effect_sections(record: Record) -> Iterator[str]:
    if record.estimates:
        yield "\n".join(map(format_paragraph, messages.list_estimate_notes(record)))
    if len(record.outcomes) > 1:
        yield format_table(effects.build_outcome_table(record), text_column_count=2)
        yield format_paragraph(effects.describe_outcomes(record))
    if record.subgroup_tests:
        yield format_table(effects.build_subgroup_table(record))
        yield "\n".join(map(format_paragraph, effects.list_subgroup_notes(record)))


def _format_checks(checks: list[messages.Check]) -> str:
    return "\n".join(
        format_paragraph(f"{'!' if is_warning else '-'} {text}", "  ")
        for text, is_warning in checks
    )


def format_paragraph(text: str, indent: str = "") -> str:
    return fill(
        text, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def format_table(rows: list[list[str]], text_column_count: int = 1) -> str:
    """The first `text_column_count` columns are aligned left, and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
