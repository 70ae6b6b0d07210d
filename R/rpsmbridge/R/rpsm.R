# From a formula, a study file or settings to a result.

rpsm <- function(study = NULL, ..., preset = NULL, out = NULL, report = !is.null(out)) {
  run_study(resolve_study(study, list(...)), match.call(), preset, out, report)
}

# Returns `file`, or else `settings`. A formula also gives `formula` and its named `arguments`.
resolve_study <- function(study, arguments) {
  if (is.null(study) && inherits(arguments[["formula"]], "formula")) {
    return(resolve_study(arguments[["formula"]], arguments[names(arguments) != "formula"]))
  }
  if (inherits(study, "formula")) {
    return(parse_formula_study(study, arguments))
  }
  if (is.character(study)) {
    if (length(study) != 1 || length(arguments) > 0) {
      raise_error("rpsm_study_error", "Give one study file or the settings as arguments, not both.")
    }
    return(list(file = normalizePath(study, mustWork = FALSE)))
  }
  if (is.data.frame(study) || length(study) + length(arguments) == 0) {
    raise_error("rpsm_study_error", "The first argument must be a formula, a file or a list.")
  }
  check_setting_names(study)
  check_setting_names(arguments)
  list(settings = merge_settings(study, arguments))
}

merge_settings <- function(settings, changes) {
  c(settings[setdiff(names(settings), names(changes))], changes)
}

run_study <- function(study, call, preset, out, report, command = "run") {
  if (!is.null(preset) && !isTRUE(tolower(preset) %in% c("default", "paper"))) {
    raise_error("rpsm_study_error", "`preset` must be \"default\" or \"paper\".")
  }
  temporary_directory <- tempfile("rpsm")
  dir.create(temporary_directory)
  temporary_directory <- normalizePath(temporary_directory, "/")
  on.exit(unlink(temporary_directory, recursive = TRUE))
  file <- study[["file"]] %||% write_study(study$settings, temporary_directory)
  options <- c(if (!report) "--no-report", if (!is.null(preset)) c("--preset", preset))
  out <- if (is.null(out)) file.path(temporary_directory, "result") else path.expand(out)
  run_command(c(command, options, "--out", out, "--", file), temporary_directory)
  result <- restore_column_classes(read_rpsm(out), study$settings)
  result$call <- call
  result$formula <- study[["formula"]]
  if (!is.null(result[["design_files"]])) {
    # For estimate_effects(). An expanded formula keeps its terms if `data` later gains columns.
    result$inputs <- list(
      study = study[["file"]] %||% study[["formula"]] %||% study$settings,
      arguments = study[["arguments"]]
    )
  }
  result
}

# Parquet does not carry every R class, such as `ordered` and `difftime`.
restore_column_classes <- function(result, settings) {
  table <- pluck(settings, c("entities", get_unit_name(result), "table"))
  if (!is.data.frame(table) || nrow(table) != nrow(result$units)) {
    return(result)
  }
  columns <- Filter(is.object, flatten_columns(table))
  for (name in intersect(names(columns), names(result$unit_columns))) {
    is.na(columns[[name]]) <- is.na(result$unit_columns[[name]]) # Declared missing codes.
    result$unit_columns[[name]] <- columns[[name]]
  }
  result
}

update.rpsm <- function(object, formula., ..., evaluate = TRUE) { # nolint: object_name_linter.
  call <- object[["call"]]
  if (is.null(call)) {
    raise_error("rpsm_study_error", "A result from read_rpsm() has no call to update.")
  }
  # Reusing `out` would replace the saved result.
  arguments <- as.list(call)[-1]
  arguments[c("out", "report")] <- NULL
  names(arguments)[!nzchar(names(arguments))] <- "data"
  if (!missing(formula.)) {
    if (is.null(object[["formula"]])) {
      raise_error("rpsm_study_error", "The result has no formula. Change settings by name.")
    }
    arguments[["formula"]] <- NULL
    arguments$study <- stats::update(object$formula, formula.)
  }
  changes <- as.list(match.call(expand.dots = FALSE)$...)
  check_setting_names(changes)
  arguments[names(changes)] <- changes
  call <- as.call(c(call[[1]], arguments))
  if (evaluate) eval(call, parent.frame()) else call
}
