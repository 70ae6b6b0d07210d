# The units with their sets and weights, in the forms that other packages read.

matched_data <- function(x, estimand = x$primary_estimand) {
  weights <- get_design_weights(x, estimand)
  data <- cbind(x$units[names(x$units) != "excluded"], weight = weights)
  data <- list2DF(c(data, x$unit_columns, get_covariate_columns(x, names(data))))
  report_renamed_columns(x, data)
  names(data) <- convert_names(names(data))
  data <- data[!is.na(data$matched_set), ]
  data$matched_set <- convert_to_set_factor(data$matched_set)
  data
}

augment.rpsm <- function(x, data = NULL, estimand = x$primary_estimand, ...) {
  design_names <- c("treated", "score", "matched_set", "excluded")
  design <- cbind(x$units[design_names], weight = get_design_weights(x, estimand))
  design$matched_set <- convert_to_set_factor(design$matched_set)
  keys <- x$units[intersect(names(x$units), names(x$covariates))]
  data <- data %||% list2DF(c(keys, x$unit_columns))
  if (!is.data.frame(data) || nrow(data) != nrow(design)) {
    raise_error(
      "rpsm_data_error", "`data` must be a data frame with the ", nrow(design),
      " units as rows, in input order."
    )
  }
  data[paste0(".", names(design))] <- design
  data
}

# factor() would format the number of every unit as text, which takes most of matched_data()'s time.
convert_to_set_factor <- function(sets) {
  numbers <- sort(unique(as.integer(sets)))
  structure(match(sets, numbers), levels = sprintf("%d", numbers), class = "factor")
}

# Units that are excluded for these reasons are outside the balance table, even before matching.
ineligibility_codes <- c(
  "outside_population", "population_unknown", "treatment_missing", "outcome_missing",
  "cluster_missing", "no_sampling_weight"
)

get_balance_inputs <- function(x, estimand = x$primary_estimand) {
  weights <- get_design_weights(x, estimand)
  ineligible_reasons <- x$unit_flow$step[x$unit_flow$reason_code %in% ineligibility_codes]
  is_eligible <- !x$units$excluded %in% ineligible_reasons
  used_names <- x$dictionary$covariate[x$dictionary$kind != "identifier"]
  covariates <- x$covariates[is_eligible, intersect(used_names, names(x$covariates)), drop = FALSE]
  names(covariates) <- convert_names(strip_own_path(names(covariates)))
  sampling_weights <- get_sampling_weights(x)[is_eligible]
  # cobalt multiplies `weights` by `s.weights`, which the design's weights already include.
  list(
    treat = as.integer(x$units$treated[is_eligible]),
    covs = covariates,
    weights = weights[is_eligible] / sampling_weights %||% 1,
    s.weights = sampling_weights,
    estimand = estimand
  )
}

get_sampling_weights <- function(x) {
  if (is.null(x$study[["sampling_weights"]])) {
    return(NULL)
  }
  name <- trimws(sub("^[^.]*[.]", "", x$study$sampling_weights))
  candidates <- tolower(c(convert_name(name), format_renamed_columns(x, name)))
  index <- stats::na.omit(match(candidates, tolower(names(x$unit_columns))))
  if (length(index) == 0) {
    raise_error("rpsm_data_error", "`sampling_weights` must be a column of the unit's own table.")
  }
  x$unit_columns[[index[1]]]
}

bal.tab.rpsm <- function(x, estimand = x$primary_estimand, ...) { # nolint: object_name_linter.
  cobalt::bal.tab(get_balance_inputs(x, estimand), ...)
}

get_design_weights <- function(x, estimand) {
  if (!inherits(x, "rpsm")) raise_error("rpsm_study_error", "`x` must be a result of rpsm().")
  if (!isTRUE(estimand %in% c("ATO", "ATT", "ATC", "ATE"))) {
    raise_error("rpsm_study_error", "`estimand` must be \"ATO\", \"ATT\", \"ATC\" or \"ATE\".")
  }
  if (!is.null(x$refusals[[estimand]])) raise_error("rpsm_design_error", x$refusals[[estimand]])
  x$weights[[paste0("weight_", estimand)]]
}

get_unit_name <- function(x) trimws(sub("^\\W*([^.,]*).*", "\\1", x$study$treatment))

# The names that the rpsm command gives to a table's own `weight`, `score` and so on.
format_renamed_columns <- function(x, names) convert_name(sprintf("%s_%s", get_unit_name(x), names))

# Without the message, a model of the table's own `weight` would silently use the design's.
report_renamed_columns <- function(x, data) {
  for (name in c(names(x$units), "weight")) {
    new_name <- format_renamed_columns(x, name)
    values <- x$unit_columns[[new_name]]
    if (!is.null(values) && !isTRUE(all.equal(values, data[[name]]))) {
      message("`", name, "` is the design's column. The table's own is `", new_name, "`.")
    }
  }
}

# The covariates that the unit's own table lacks.
get_covariate_columns <- function(x, design_names) {
  covariates <- as.list(x$covariates[setdiff(names(x$covariates), design_names)])
  short_names <- strip_own_path(names(covariates))
  is_stored <- convert_name(short_names) %in% names(x$unit_columns) |
    format_renamed_columns(x, short_names) %in% names(x$unit_columns)
  is_stored <- is_stored & short_names != names(covariates)
  stats::setNames(covariates, short_names)[!is_stored]
}

# Reduces "[User].Age" to "Age".
strip_own_path <- function(names) sub("^\\[[^],]+\\][.]", "", names)

# The rule of convert_name() in results/matched_data.py, so that both languages use one name.
convert_name <- function(names) {
  is_invalid <- !grepl("^\\p{L}[\\p{L}\\p{N}_.]*$", names, perl = TRUE)
  stems <- gsub("^_|_$", "", gsub("[^\\p{L}\\p{N}]+", "_", names, perl = TRUE))
  stems <- paste0(ifelse(grepl("^\\p{L}", stems, perl = TRUE), "", "x"), stems)
  names <- replace(names, is_invalid, stems[is_invalid])
  is_keyword <- make.names(names) == paste0(names, ".")
  paste0(names, ifelse(is_keyword, "_", ""))
}

# A name that is already syntactic has priority, so it never comes to mean another column.
convert_names <- function(names) {
  converted <- convert_name(names)
  order <- order(converted != names)
  # Numbering starts at 2, so each name with the suffix 1 is marked as taken.
  taken <- setdiff(paste0(converted, "_1"), converted)
  unique_names <- make.unique(c(converted[order], taken), "_")
  replace(converted, order, unique_names[seq_along(order)])
}
