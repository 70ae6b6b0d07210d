import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from rpsm_bridge.data.readers.sources import read_table
from rpsm_bridge.errors import DataError
from rpsm_bridge.study.tables import TableSpec
from tests.data.columns import read_column
from tests.data.world import (
    EXPECTED,
    build_flat_study,
    build_tables,
    convert_to_list,
    load_confounder,
    load_contents,
    load_study,
)

R_SCRIPT = """
for (name in c("users", "towns", "friends")) {
  frame <- read.csv(paste0(name, ".csv"), na.strings = "", stringsAsFactors = TRUE,
                    encoding = "UTF-8")
  assign(name, frame)
  saveRDS(frame, paste0(name, ".rds"))
}
save(users, towns, friends, file = "all.RData")
units <- data.frame(t = c(TRUE, FALSE, NA), y = c(1L, NA, 3L), x = factor(c(10, 2, NA)),
                    row.names = c("c", "a", "b"))
units$id <- 1:3
units$day <- as.Date(c("2020-01-31", NA, "1969-12-31"))
units$moment <- as.POSIXct("2020-01-31 12:00:00", tz = "Europe/Paris")
units$job <- structure(c(1, 2, 9), labels = c(nurse = 1, baker = 2), na_values = 9,
                       class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"))
units$long <- structure(readBin(as.raw(rep(1:3, each = 8)), "double", 3), class = "integer64")
write.table(units[1:4], "units.txt", sep = "\t")
saveRDS(structure(units, class = c("tbl_df", "tbl", "data.frame")), "units.rds")

types <- data.frame(id = 1:3, age = c(20, 30, 40))
types$descending <- 3:1
types$deferred <- as.character(c(0.1 + 0.2, NA, 7))
types$scaled <- scale(types$age)
types$matrix <- matrix(1:6, 3)
types$list <- list(1, "a", sum)
types$idate <- structure(c(1L, NA, -1L), class = c("IDate", "Date"))
types$hours <- as.difftime(c(1.5, NA, 48), units = "hours")
types$fields <- as.POSIXlt(c("2020-01-31 12:00:00", NA, "2020-07-01 12:00:00"), "Europe/Paris")
types$na_level <- addNA(factor(c("b", NA, "a")))
types$latin <- iconv(c("caf\\u00e9", NA, "a"), "UTF-8", "latin1")
types$region <- structure(c("east", NA, "refused"), na_values = "refused",
                          class = c("haven_labelled_spss", "haven_labelled", "character"))
types$ranged <- structure(c(1L, -8L, NA), na_range = c(-Inf, -1), class = "haven_labelled_spss")
types$duplicate <- 1
types$other <- 2
names(types)[names(types) == "other"] <- "duplicate"
model <- glm(id ~ age, poisson, data.frame(id = 1:3, age = c(1, 5, 2)))
increment <- function(value) value + 1
unused <- list(as.raw(1:3), .BaseNamespaceEnv, as.environment("package:stats"), lapply)
save(model, unused, types, increment, file = "types.RData", compress = "xz")
"""


@pytest.fixture(scope="module")
def r_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    for name, frame in build_tables().items():
        frame.to_csv(directory / f"{name}.csv", index=False)
    rscript = shutil.which("Rscript", path=Path(sys.executable).parent) or "Rscript"
    subprocess.run([rscript, "--vanilla", "-"], input=R_SCRIPT.encode(), cwd=directory, check=True)
    return directory


def test_r_files_give_expected_dataset(r_directory):
    assert (
        load_contents(**{name: r_directory / f"{name}.rds" for name in build_tables()}) == EXPECTED
    )
    objects = {
        name: {"table": r_directory / "all.RData", "object": name} for name in build_tables()
    }
    assert load_contents(**objects) == EXPECTED


def test_tibble_column_classes_are_preserved(r_directory):
    path = r_directory / "units.rds"
    assert load_confounder(path) == ["10", "2", None]
    question = {"confounders": ["Unit.job", "Unit.day", "Unit.moment"]}
    study = build_flat_study(path, key="long", categorical=["day", "moment"], question=question)
    dataset = load_study(study)
    job, day, moment = map(convert_to_list, dataset.attributes.values())
    assert job == ["nurse", "baker", None]
    assert [text and text[:10] for text in day] == ["2020-01-31", None, "1969-12-31"]
    assert moment[0].startswith("2020-01-31 11:00")
    assert convert_to_list(dataset.keys["Unit"]["long"]) == [
        0x0101010101010101 * k for k in (1, 2, 3)
    ]
    assert convert_to_list(dataset.units.treated) == [1, 0, None]


@pytest.mark.parametrize("name", ["units.rds", "units.txt"])
def test_row_names_serve_as_key(r_directory, name):
    dataset = load_study(build_flat_study(r_directory / name, key="row_name"))
    assert convert_to_list(dataset.keys["Unit"]["row_name"]) == ["a", "b", "c"]
    assert convert_to_list(dataset.units.outcomes[0]) == [None, 3, 1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("descending", [3, 2, 1]),
        ("deferred", ["0.3", None, "7"]),
        ("scaled", [-1, 0, 1]),
        ("idate", [date(1970, 1, 2), None, date(1969, 12, 31)]),
        ("hours", [timedelta(minutes=90), None, timedelta(days=2)]),
        (
            "fields",
            [datetime(2020, 1, 31, 11, tzinfo=UTC), None, datetime(2020, 7, 1, 10, tzinfo=UTC)],
        ),
        ("na_level", ["b", None, "a"]),
        ("latin", ["café", None, "a"]),
        ("region", ["east", None, None]),
        ("ranged", [1, None, None]),
    ],
)
def test_workspace_column_equals_r_value(r_directory, name, expected):
    assert read_column(r_directory / "types.RData", name).to_pylist() == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [("matrix", "has the type"), ("list", "has the type"), ("duplicate", "2 columns called")],
)
def test_invalid_column_raises_when_used(r_directory, name, message):
    table = read_table(TableSpec(table=r_directory / "types.RData"), None, "Unit")
    with pytest.raises(DataError, match=message):
        table.get_column(name)
