# From a formula and one data frame to the settings of a study with one entity.

formula_entity <- "Unit"
table_settings <- c("key", "panel", "where", "missing", "not_missing", "categorical", "numeric")
# The settings that name columns. `.` in a formula omits the columns of the first two groups.
outcome_settings <- list("outcome", "other_outcomes", "placebo_outcomes")
identifier_settings <- list("cluster", "sampling_weights", c("propensity", "scores"))
covariate_settings <- list(
  c("matching", "exact"), c("matching", "mahvars"), c("effects", "subgroups")
)

parse_formula_study <- function(formula, arguments) {
  if (length(arguments) > 0 && is.null(arguments[["data"]]) && is.data.frame(arguments[[1]])) {
    names(arguments) <- replace(names(arguments) %||% character(length(arguments)), 1, "data")
  }
  check_setting_names(arguments)
  data <- arguments[["data"]]
  if (!is.data.frame(data) || length(formula) != 3) {
    raise_error(
      "rpsm_study_error", "A formula needs the form `treatment ~ confounders`, and a data frame ",
      "as `data`."
    )
  }
  conflicts <- intersect(names(arguments), c("entities", "treatment", "confounders"))
  if (length(conflicts) > 0) {
    raise_error("rpsm_study_error", "The formula sets `", conflicts[1], "`. Remove the argument.")
  }
  data <- as.data.frame(data)
  entity <- arguments[intersect(names(arguments), table_settings)]
  settings <- arguments[setdiff(names(arguments), c("data", table_settings))]
  list_inputs <- function(paths) unlist(lapply(paths, \(path) list_columns(pluck(settings, path))))
  outcomes <- list_inputs(outcome_settings)
  reserved <- c(all.vars(formula[[2]]), outcomes, list_inputs(identifier_settings))
  reserved <- c(reserved, entity[["key"]], unlist(entity[["panel"]]))
  check_formula_variables(formula, data)
  formula <- expand_formula(formula, data[setdiff(names(data), reserved)])
  check_confounder_inputs(formula, outcomes)

  treatment <- evaluate_terms(formula[-3], data, as_one_term = TRUE)
  if (length(treatment) != 1) {
    raise_error("rpsm_study_error", "The left side of the formula must give one column.")
  }
  confounders <- evaluate_terms(formula[-2], data)
  resolved <- resolve_column_settings(settings, data)
  columns <- c(treatment, confounders, resolved$columns)
  entity$table <- append_columns(data, columns)
  settings <- c(
    list(
      entities = stats::setNames(list(entity), formula_entity),
      treatment = qualify_names(names(treatment)),
      confounders = qualify_names(names(confounders))
    ),
    resolved$settings
  )
  list(settings = settings, formula = formula, arguments = arguments)
}

# Like `settings[[path]]`, but NULL if a section is absent.
pluck <- function(settings, path) Reduce(\(section, name) as.list(section)[[name]], path, settings)

list_columns <- function(value) if (inherits(value, "formula")) all.vars(value) else unlist(value)

append_columns <- function(data, columns) {
  new_names <- setdiff(names(columns), names(flatten_columns(data)))
  for (name in new_names) data[[name]] <- columns[[name]]
  data
}

qualify_names <- function(names) replace(names, TRUE, paste0(formula_entity, ".", names))

# A misspelled name after `-` would otherwise leave its column among the confounders.
check_formula_variables <- function(formula, data) {
  variables <- attr(stats::terms(formula, allowDotAsName = TRUE), "variables")
  names <- vapply(Filter(is.name, as.list(variables)[-1]), as.character, character(1))
  for (name in setdiff(names, c(".", names(data)))) {
    value <- get0(name, environment(formula))
    if (is.function(value) || NROW(value) != nrow(data)) {
      raise_error("rpsm_study_error", "`", name, "` in the formula is not a column of `data`.")
    }
  }
}

# Replaces `.` by the columns of `data`, and applies each `-`.
expand_formula <- function(formula, data) {
  dot <- Reduce(\(left, right) call("+", left, right), lapply(names(data), as.name))
  formula[[3]] <- do.call(substitute, list(formula[[3]], list(. = call("(", dot %||% 1))))
  terms <- stats::terms(formula[-2])
  if (length(labels(terms)) == 0 || !is.null(attr(terms, "offset"))) {
    raise_error("rpsm_study_error", "The formula needs one confounder or more, and no offset.")
  }
  stats::reformulate(labels(terms), formula[[2]], env = environment(formula))
}

# The rpsm command receives a term as a column, and cannot tell what it was computed from.
check_confounder_inputs <- function(formula, outcomes) {
  list_inputs <- function(side) setdiff(all.vars(side), list_dollar_owners(side))
  inputs <- list_inputs(formula[[3]])
  conflicts <- inputs[tolower(inputs) %in% tolower(c(list_inputs(formula[[2]]), outcomes))]
  if (length(conflicts) > 0) {
    raise_error(
      "rpsm_study_error", "`", conflicts[1], "` defines the treatment or an outcome, so it cannot ",
      "be in a confounder. Remove it from the right side of the formula."
    )
  }
}

# The `d` of `d$age`, which is a table and not a column.
list_dollar_owners <- function(expression) {
  if (!is.call(expression)) {
    return(character())
  }
  if (identical(expression[[1]], as.name("$"))) {
    return(all.vars(expression[[2]]))
  }
  unlist(lapply(as.list(expression)[-1], list_dollar_owners))
}

# Returns a named list of columns for a one-sided formula. Rows with missing values remain.
evaluate_terms <- function(formula, data, as_one_term = FALSE) {
  operator <- if (is.call(formula[[2]])) deparse1(formula[[2]][[1]]) else "none"
  if (as_one_term && make.names(operator) != operator) formula[[2]] <- call("I", formula[[2]])
  frame <- tryCatch(
    stats::model.frame(formula, data, na.action = stats::na.pass),
    error = function(error) {
      raise_error("rpsm_study_error", "Cannot evaluate the formula: ", conditionMessage(error))
    }
  )
  if (length(frame) == 0 || nrow(frame) != nrow(data)) {
    raise_error("rpsm_study_error", "Each term of the formula needs one value per row of `data`.")
  }
  terms <- attr(frame, "terms")
  is_main <- attr(terms, "order") == 1
  columns <- frame[rowSums(attr(terms, "factors")[, is_main, drop = FALSE]) > 0]
  if (all(is_main)) {
    return(flatten_columns(columns))
  }
  design <- stats::model.matrix(terms, frame)
  products <- design[, attr(design, "assign") %in% which(!is_main), drop = FALSE]
  flatten_columns(c(columns, as.data.frame(products)))
}

# Returns the `settings` with qualified column names, and the `columns` that formulas define.
resolve_column_settings <- function(settings, data) {
  columns <- list()
  for (path in c(outcome_settings, identifier_settings, covariate_settings)) {
    value <- pluck(settings, path)
    if (inherits(value, "formula")) {
      is_outcome <- identical(path, "outcome")
      new_columns <- if (is_outcome) evaluate_outcome(value, data) else evaluate_terms(value, data)
      columns <- c(columns, new_columns)
      value <- stats::setNames(names(new_columns), attr(new_columns, "roles"))
    }
    if (length(value) == 0) next
    if (!is.character(unlist(value))) {
      raise_error(
        "rpsm_study_error", "`", paste(path, collapse = "$"), "` must name columns of `data`, as ",
        "in \"name\" or ~name."
      )
    }
    if (length(path) > 1) settings[[path[1]]] <- as.list(settings[[path[1]]])
    settings[[path]] <- rapply(list(value), qualify_names, "character", how = "replace")[[1]]
  }
  for (path in list("variables", c("matching", "cutpoints"), c("matching", "grouping"))) {
    if (!is.null(names(pluck(settings, path)))) {
      names(settings[[path]]) <- qualify_names(names(settings[[path]]))
    }
  }
  list(settings = settings, columns = columns)
}

# `Surv(time, event)` gives two columns, with the attribute `roles`.
evaluate_outcome <- function(formula, data) {
  term <- formula[[2]] # Also in `Surv(time, event) ~ 1`.
  parts <- list(term)
  if (is.call(term) && deparse1(term[[1]]) %in% c("Surv", "survival::Surv")) {
    if (length(term) != 3) {
      raise_error("rpsm_study_error", "A survival outcome needs the form ~ Surv(time, event).")
    }
    parts <- as.list(match.call(function(time, event) NULL, term))[-1]
  }
  columns <- lapply(parts, function(part) {
    evaluate_terms(stats::as.formula(call("~", part), environment(formula)), data, TRUE)
  })
  structure(do.call(c, unname(columns)), roles = names(parts))
}
