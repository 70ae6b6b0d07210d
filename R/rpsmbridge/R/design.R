# A design that is fixed before any outcome is read, and its effects afterwards.

design_file_names <- c("result.json", "data.parquet")

rpsm_design <- function(study = NULL, ..., preset = NULL, out = NULL, report = !is.null(out)) {
  run_study(resolve_study(study, list(...)), match.call(), preset, out, report, command = "design")
}

estimate_effects <- function(design, study = NULL, ..., out = NULL, report = !is.null(out)) {
  if (is.character(design)) design <- read_rpsm(design)
  if (!inherits(design, "rpsm") || is.null(design[["design_files"]])) {
    raise_error("rpsm_study_error", "`design` must come from rpsm_design(), or be its directory.")
  }
  if (!is.null(out) && has_design_files(out, design)) {
    raise_error("rpsm_study_error", "`out` would replace the design in ", out, ". Choose another.")
  }
  arguments <- list(...)
  if (is.null(study)) {
    if (is.null(design[["inputs"]])) {
      raise_error(
        "rpsm_study_error", "A saved design does not hold the tables. Give its formula and ",
        "`data`, its settings or its study file as `study`."
      )
    }
    check_setting_names(arguments)
    study <- design$inputs$study
    arguments <- merge_settings(design$inputs$arguments, arguments)
  }
  design_directory <- tempfile("design")
  dir.create(design_directory)
  on.exit(unlink(design_directory, recursive = TRUE))
  Map(writeBin, design$design_files, file.path(design_directory, design_file_names))
  run_study(
    resolve_study(study, arguments), match.call(), design$study$preset, out, report,
    command = c("effects", "--design", design_directory)
  )
}

read_bytes <- function(path) readBin(path, "raw", file.size(path))

has_design_files <- function(directory, design) {
  path <- file.path(directory, design_file_names[1])
  file.exists(path) && identical(read_bytes(path), design$design_files[[1]])
}
