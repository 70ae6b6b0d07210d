# Loading a saved result.

read_rpsm <- function(folder) {
  raise_incomplete <- function(...) {
    raise_error("rpsm_data_error", folder, " does not hold a whole result: ", ...)
  }
  # An interrupted save leaves the remaining files of the newer result in .pending.
  read_file <- function(name, read, ...) {
    paths <- Filter(file.exists, file.path(folder, c(".pending", "."), name))
    if (length(paths) == 0) raise_incomplete("it has no ", name, ".")
    tryCatch(read(paths[1], ...), error = function(error) raise_incomplete(conditionMessage(error)))
  }
  result <- read_file("result.json", jsonlite::read_json, simplifyVector = TRUE)
  if (isTRUE(result$format_version > current_format)) {
    raise_error("rpsm_data_error", folder, " was saved in a newer format. Upgrade rpsmbridge.")
  }
  if (!isTRUE(result$format_version >= 1)) raise_incomplete("it has no `format_version`.")
  data <- as.data.frame(read_file("data.parquet", nanoparquet::read_parquet))
  # 64-bit integers arrive as doubles, which round above 2^53. Such keys are read from a text copy.
  for (name in list_long_integer_columns(data, read_file)) {
    keys <- data[[sprintf("text(%s)", name)]]
    if (is.null(keys)) { # Format 1 has the only text copy in units.csv.
      keys <- read_file(
        "units.csv", utils::read.csv,
        colClasses = "character", check.names = FALSE, encoding = "UTF-8"
      )[[name]]
      if (!isTRUE(all.equal(as.numeric(keys), data[[name]], tolerance = 1e-15))) {
        raise_incomplete("the keys of units.csv differ from those of data.parquet.")
      }
    }
    data[[name]] <- keys
  }
  result <- migrate_result(result, names(data))
  result[names(result$columns)] <- lapply(result$columns, function(indices) data[indices + 1])
  result$balance <- list2DF(lapply(result$balance, function(x) if (length(x)) x else logical()))
  result[c("columns", "file_hashes")] <- NULL
  result$primary_estimand <- result[["primary_estimand"]] %||% "ATO"
  # estimate_effects() passes a design back to the rpsm command, even if its directory is gone.
  if (length(result[["design_hashes"]]) > 0) {
    result$design_files <- lapply(design_file_names, read_file, read_bytes)
  }
  structure(result, class = "rpsm")
}

list_long_integer_columns <- function(data, read_file) {
  schema <- read_file("data.parquet", nanoparquet::read_parquet_schema)
  is_long <- function(column) is.numeric(column) && any(abs(column) >= 2^53, na.rm = TRUE)
  names(Filter(is_long, data[schema$name[schema$type %in% "INT64"]]))
}
