# From R values to a study file.

# The rpsm command records a table in a directory of this name as a data frame, not as a file.
frame_directory_name <- "rpsmbridge-frames"

check_setting_names <- function(settings) {
  setting_names <- names(settings)
  if (length(settings) > sum(nzchar(setting_names)) || anyDuplicated(setting_names)) {
    raise_error(
      "rpsm_study_error", "Give a formula, a study file, or settings that are each named once."
    )
  }
}

write_study <- function(settings, directory) {
  dir.create(file.path(directory, frame_directory_name))
  # An entity and its foreign keys share one data frame, and so must share one file.
  frames <- list()
  files <- character()
  get_frame_file <- function(frame, item) {
    index <- Position(function(other) identical(other, frame), frames)
    if (!is.na(index)) {
      return(files[index])
    }
    frames <<- c(frames, list(frame))
    stem <- make.unique(c(sub("[.].*", "", basename(files)), gsub("\\W", "_", item)), "_")
    stem <- file.path(directory, frame_directory_name, stem[length(stem)])
    files <<- c(files, write_table(frame, stem))
    files[length(files)]
  }
  for (section in intersect(c("entities", "relationships"), names(settings))) {
    for (item in names(Filter(is.list, settings[[section]]))) {
      spec <- resolve_paths(settings[[section]][[item]])
      table <- spec[["table"]]
      if (section == "relationships" && is_adjacency_table(table, spec)) spec$format <- "matrix"
      if (length(dim(table)) == 2) spec[["table"]] <- get_frame_file(table, item)
      settings[[section]][[item]] <- spec
    }
  }
  settings <- settings[lengths(settings) > 0] # JSON would write an empty section as an array.
  file <- file.path(directory, "study.yaml")
  jsonlite::write_json(
    convert_settings(settings), file,
    auto_unbox = TRUE, digits = I(17), null = "null", na = "string"
  )
  file
}

# A matrix whose ends name columns is an edge list.
is_adjacency_table <- function(table, spec) {
  end_settings <- c(names(spec[["from"]]), names(spec[["to"]]))
  length(dim(table)) == 2 && !is.data.frame(table) && all(end_settings == "entity")
}

# The study file is in a temporary directory, so its paths must be absolute.
resolve_paths <- function(spec) {
  for (setting in c(if (is.null(spec[["database"]])) "table" else "database", "catalog")) {
    path <- spec[[setting]]
    if (is.character(path) && length(path) == 1 && file.exists(path)) {
      spec[[setting]] <- normalizePath(path)
    }
  }
  spec
}

# JSON would drop the names of a vector like c(entity = "User", column = "id"), and a time's zone.
convert_settings <- function(value) {
  if (inherits(value, "POSIXt")) {
    format(as.POSIXct(value), "%Y-%m-%dT%H:%M:%OS6Z", tz = "UTC")
  } else if (inherits(value, "difftime")) {
    paste(as.numeric(value, units = "secs"), "seconds")
  } else if (is.language(value) || is.function(value)) {
    raise_error(
      "rpsm_study_error", "The setting `", deparse1(value), "` is R code. Give it as a string."
    )
  } else if (is.list(value) || !is.null(names(value))) {
    lapply(value, convert_settings)
  } else {
    value
  }
}
