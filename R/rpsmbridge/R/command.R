# Running the rpsm command, and turning its failures into R conditions.

exit_classes <- c(
  "3" = "rpsm_study_error",
  "4" = "rpsm_data_error",
  "5" = "rpsm_design_error",
  "6" = "rpsm_limit_error",
  "7" = "rpsm_bridge_error"
)

raise_error <- function(class, ...) {
  stop(errorCondition(paste0(...), class = c(class, "rpsm_error")))
}

find_command <- function() {
  configured <- getOption("rpsmbridge.command", Sys.getenv("RPSM_COMMAND"))
  sibling_path <- file.path(R.home(), "..", "..", "bin", "rpsm")
  candidates <- c(sibling_path, Sys.which("rpsm"))
  if (nzchar(configured)) candidates <- path.expand(configured)
  executables <- candidates[file.exists(candidates) & !dir.exists(candidates)]
  if (length(executables) == 0) {
    raise_error(
      "rpsm_bridge_error",
      "The rpsm command was not found", if (nzchar(configured)) paste(" at", configured),
      ". Install the Python package, then set ",
      "options(rpsmbridge.command = \"/path/to/environment/bin/rpsm\")."
    )
  }
  executables[[1]]
}

# The command starts an R of its own, which must not pick up this one's home or libraries.
build_child_environment <- function() {
  variables <- unclass(Sys.getenv())
  inherited <- !grepl("^(R_|(LD|DYLD_FALLBACK)_LIBRARY_PATH$|PYTHONUTF8$)", names(variables))
  c(variables[inherited], PYTHONUTF8 = "1")
}

# Messages omit `temporary_directory` and its files, which no longer exist when they are read.
run_command <- function(arguments, temporary_directory = NULL) {
  process <- processx::run(
    find_command(), arguments,
    env = build_child_environment(), error_on_status = FALSE, encoding = "UTF-8",
    cleanup_tree = TRUE
  )
  stderr <- process$stderr
  frame_directory <- file.path(temporary_directory, frame_directory_name)
  for (path in c(frame_directory, temporary_directory)) {
    stderr <- gsub(paste0(path, "/"), "", stderr, fixed = TRUE)
  }
  for (name in dir(frame_directory)) {
    stderr <- gsub(name, sub("[.][^.]*$", "", name), stderr, fixed = TRUE)
  }
  messages <- strsplit(stderr, "\n(?=(Warning|Error): )", perl = TRUE)[[1]]
  is_warning <- startsWith(messages, "Warning: ")
  for (text in trimws(sub("^Warning: ", "", messages[is_warning]))) {
    warning(warningCondition(text, class = "rpsm_warning"))
  }
  if (process$status != 0) {
    cause <- trimws(sub("^Error: ", "", paste(messages[!is_warning], collapse = "\n")))
    class <- exit_classes[as.character(process$status)]
    raise_error(class[!is.na(class)], if (nzchar(cause)) cause else process$stdout)
  }
  process$stdout
}

rpsm_cli <- function(...) {
  output <- run_command(as.character(c(...)))
  cat(output)
  invisible(output)
}
