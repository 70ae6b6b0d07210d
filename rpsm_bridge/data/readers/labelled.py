"""Stata, SPSS and SAS files, through pyreadstat, which masks their declared missing codes.

A date is a number with a display format. pyreadstat recognises only some of the formats, so
its conversion is disabled and the formats are interpreted here.
"""

import re
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pyreadstat

from rpsm_bridge.data.readers.frames import (
    SECONDS_PER_DAY,
    convert_dates,
    convert_durations,
    convert_pandas_column,
    convert_timestamps,
)
from rpsm_bridge.data.table import RequestedColumns, Table, select_columns
from rpsm_bridge.runtime.arrays import Floats
from rpsm_bridge.study.tables import TableSpec

# Epochs, in seconds since 1970.
STATA_SAS_EPOCH = -3_653 * SECONDS_PER_DAY  # 1960-01-01
SPSS_EPOCH = -141_428 * SECONDS_PER_DAY  # 1582-10-14

STATA_PERIOD_MONTHS = {"m": 1, "q": 3, "h": 6}
# Each of these months began directly after a leap second.
LEAP_SECOND_MONTHS = np.sort(
    np.array(
        [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009)]
        + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997)]
        + ["2012-07", "2015-07", "2017-01"],
        "datetime64[s]",
    )
)
SAS_DATE_FORMATS = re.compile(
    r"DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|YYMON|YEAR|QTRR?|MINGUO|NENGO"
    r"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|WEEKDAY|(YY)?WEEK[UVW]"
    r"|(B|E|IS)8601DA|NLDATE\w*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
)
SAS_TIMESTAMP_FORMATS = re.compile(
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)"
    r"|NLDATM\w*|[A-Z]{3}DFDT"
)
SAS_DURATION_FORMATS = re.compile(r"TIME|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)")


def read_labelled(path: Path, spec: TableSpec, requested_columns: RequestedColumns) -> Table:
    """Read a Stata, SPSS or SAS file with its value labels."""
    suffix = path.suffix.lower()[1:]
    file_type = {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix)
    read_file = getattr(pyreadstat, f"read_{file_type}")
    convert_times = {
        "dta": _convert_stata_times,
        **dict.fromkeys(["sav", "por"], _convert_spss_times),
        **dict.fromkeys(["sas7bdat", "xport"], _convert_sas_times),
    }[file_type]
    options = {"encoding": spec.encoding} if spec.encoding else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "column .* is duplicated")
        header = _restore_duplicates(read_file(path, metadataonly=True, **options)[1].column_names)
        if not (indices := select_columns(header, requested_columns)):
            return Table(header, {})
        names = [header[index] for index in indices]
        frame, metadata = read_file(
            path, usecols=names, disable_datetime_conversion=True, **options
        )
    label_sets = metadata.value_labels
    if spec.catalog:
        catalog = Path(spec.catalog).expanduser()
        label_sets = pyreadstat.read_sas7bcat(catalog, spec.encoding)[1].value_labels
    arrays = {}
    for index, name in zip(indices, frame, strict=True):
        storage_type = metadata.readstat_variable_types[name]
        values = convert_pandas_column(frame[name])
        if storage_type != "string":
            numbers = frame[name].to_numpy(float, na_value=np.nan)
            times = convert_times(numbers, metadata.original_variable_types[name] or "")
            if times is not None:
                values = times
            elif storage_type == "float":  # -99.9 as float32 is not -99.9 as float64.
                values = values.cast(pa.float32())
        arrays[index] = values
    value_labels = {
        name: label_sets.get(label_set) or label_sets.get(_get_format_name(label_set), {})
        if spec.catalog
        else label_sets.get(label_set, {})
        for name, label_set in metadata.variable_to_label.items()
    }
    return Table(header, arrays, value_labels)


def _restore_duplicates(names: list[str]) -> list[str]:
    """Undo pyreadstat's renaming of duplicate columns, so that their use is an error."""
    stems = [re.sub(r"_duplicated\d+$", "", name) for name in names]
    return [stem if stem in names else name for name, stem in zip(names, stems, strict=True)]


def _get_format_name(display_format: str) -> str:
    """Remove the width and precision from an SPSS or SAS format."""
    return display_format.upper().rstrip("0123456789.")


def _convert_clock_times(seconds: Floats) -> pa.Array:
    """Convert a column that displays only a time of day, and may also store a date."""
    if (np.abs(seconds) > 365 * SECONDS_PER_DAY).any():
        return convert_timestamps(seconds + STATA_SAS_EPOCH)
    return convert_durations(seconds)


def _convert_stata_times(numbers: Floats, display_format: str) -> pa.Array | None:
    """Return None for plain numbers, which include years (%ty). A period is its first day."""
    if not (match := re.fullmatch(r"%-?(?:t([cCdwmqh])|d)(.*)", display_format)):
        return None
    unit, details = match[1] or "d", match[2]
    if unit == "d":
        return convert_dates(numbers * SECONDS_PER_DAY + STATA_SAS_EPOCH)
    if unit in "cC":
        if details and not re.search(r"[CcYyNnDdJj]|[Mm]on", details):
            return _convert_clock_times(numbers / 1000)
        milliseconds = numbers + 1000 * STATA_SAS_EPOCH
        if unit == "C":  # %tC counts leap seconds, and timestamps do not.
            leap_seconds = LEAP_SECOND_MONTHS.astype(np.int64) + np.arange(len(LEAP_SECOND_MONTHS))
            milliseconds -= 1000 * np.searchsorted(1000 * leap_seconds, milliseconds, "right")
        return convert_timestamps(milliseconds / 1000)
    periods = np.floor(np.nan_to_num(numbers)).astype(np.int64)
    if unit == "w":  # Every Stata year has 52 weeks, the first of which starts on 1 January.
        months, days = periods // 52 * 12, periods % 52 * 7
    else:
        months, days = periods * STATA_PERIOD_MONTHS[unit], np.zeros_like(periods)
    dates = np.datetime64("1960-01") + months.astype("m8[M]") + days.astype("m8[D]")
    return pa.array(dates, mask=np.isnan(numbers))


def _convert_spss_times(numbers: Floats, display_format: str) -> pa.Array | None:
    """Return None for plain numbers, which include WKDAY and MONTH."""
    match _get_format_name(display_format):
        case "DATE" | "ADATE" | "EDATE" | "JDATE" | "SDATE" | "QYR" | "MOYR" | "WKYR":
            return convert_dates(numbers + SPSS_EPOCH)
        case "DATETIME" | "YMDHMS":
            # At this epoch a double resolves only 2 microseconds.
            return convert_timestamps(np.round(numbers + SPSS_EPOCH, 5))
        case "TIME" | "DTIME" | "MTIME":
            return convert_durations(numbers)
    return None


def _convert_sas_times(numbers: Floats, display_format: str) -> pa.Array | None:
    """Return None for plain numbers."""
    name = _get_format_name(display_format)
    if SAS_DATE_FORMATS.fullmatch(name):
        return convert_dates(numbers * SECONDS_PER_DAY + STATA_SAS_EPOCH)
    if SAS_TIMESTAMP_FORMATS.fullmatch(name):
        return convert_timestamps(numbers + STATA_SAS_EPOCH)
    if name in ("TOD", "TIMEAMPM"):
        return _convert_clock_times(numbers)
    return convert_durations(numbers) if SAS_DURATION_FORMATS.fullmatch(name) else None
