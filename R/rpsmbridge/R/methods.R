# S3 methods that read the estimates. Every number comes from the saved result.

print.rpsm <- function(x, ...) {
  cat(x$overview, "\n", sep = "")
  invisible(x)
}

summary.rpsm <- function(object, ...) {
  parts <- list(text = object$summary, estimates = tidy(object), balance = object$balance)
  structure(parts, class = "summary.rpsm")
}

print.summary.rpsm <- function(x, ...) {
  cat(x$text, "\n", sep = "")
  invisible(x)
}

# A row per estimate. JSON gives an all-null column no type, and earlier formats lack some columns.
get_estimate_rows <- function(x) {
  get_field <- function(name, convert, default = NA) {
    convert(x$estimates[[name]] %||% rep(default, NROW(x$estimates)))
  }
  text_fields <- c("term", "subgroup", "estimand", "measure", "error_type", "population", "note")
  number_fields <- c("estimate", "std_error", "p_value", "adjusted_p_value", "degrees_of_freedom")
  data.frame(
    sapply(text_fields, get_field, as.character, simplify = FALSE),
    sapply(number_fields, get_field, as.numeric, simplify = FALSE),
    outcome = get_field("outcome", as.character, c(unlist(x$study$outcome), NA)[[1]]),
    is_log = get_field("scale", as.character) == "log"
  )
}

# The term, with as much of the outcome, the measure and the subgroup as makes it unique.
format_estimate_names <- function(rows) {
  names <- rows$term
  has_measure <- !rows$measure %in% c("difference", "risk difference")
  names[has_measure] <- paste(names, rows$measure)[has_measure]
  has_subgroup <- !is.na(rows$subgroup) & nzchar(rows$subgroup)
  names[has_subgroup] <- sprintf("%s | %s", names, rows$subgroup)[has_subgroup]
  is_secondary <- !rows$outcome %in% rows$outcome[1]
  names[is_secondary] <- sprintf("%s: %s", rows$outcome, names)[is_secondary]
  make.unique(names, " ")
}

coef.rpsm <- function(object, ...) {
  rows <- get_estimate_rows(object)
  stats::setNames(rows$estimate, format_estimate_names(rows))
}

vcov.rpsm <- function(object, ...) {
  rows <- get_estimate_rows(object)
  names <- format_estimate_names(rows)
  variances <- matrix(NA_real_, nrow(rows), nrow(rows), dimnames = list(names, names))
  diag(variances) <- (rows$std_error * ifelse(rows$is_log, rows$estimate, 1))^2
  variances
}

nobs.rpsm <- function(object, ...) object$n_matched

confint.rpsm <- function(object, parm, level = 1 - object$study$alpha, ...) {
  if (!isTRUE(is.numeric(level) && length(level) == 1 && level > 0 && level < 1)) {
    raise_error("rpsm_study_error", "The confidence level must be one number between 0 and 1.")
  }
  rows <- get_estimate_rows(object)
  tails <- c(1 - level, 1 + level) / 2
  margins <- rows$std_error * outer(rows$degrees_of_freedom, tails, \(df, p) stats::qt(p, df))
  limits <- rows$estimate + margins
  limits[rows$is_log, ] <- (rows$estimate * exp(margins))[rows$is_log, ]
  dimnames(limits) <- list(format_estimate_names(rows), paste(signif(100 * tails, 6), "%"))
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

tidy.rpsm <- function(x, conf.level = 1 - x$study$alpha, ...) { # nolint: object_name_linter.
  rows <- get_estimate_rows(x)
  limits <- unname(confint(x, level = conf.level))
  contrasts <- replace(rows$estimate, rows$is_log, log(rows$estimate[rows$is_log]))
  data.frame(
    rows[c("term", "outcome", "subgroup", "measure", "estimate")],
    std.error = rows$std_error,
    statistic = replace(contrasts / rows$std_error, is.na(rows$p_value), NA),
    df = rows$degrees_of_freedom,
    p.value = rows$p_value,
    conf.low = limits[, 1],
    conf.high = limits[, 2],
    adj.p.value = rows$adjusted_p_value,
    rows[c("estimand", "error_type", "population", "note")]
  )
}

glance.rpsm <- function(x, ...) {
  is_treated <- x$units$treated[!is.na(x$units$matched_set)] == 1
  sizes <- x$effective_sizes[x$effective_sizes$estimand == x$primary_estimand, ]
  differences <- abs(select_balance_rows(x, x$primary_estimand)$smd_after)
  data.frame(
    method = x$study$matching$method,
    estimand = x$primary_estimand,
    n.units = x$n_units,
    nobs = x$n_matched,
    n.treated = sum(is_treated),
    n.controls = sum(!is_treated),
    n.sets = x$n_sets,
    ess.treated = sizes$treated[1],
    ess.controls = sizes$controls[1],
    max.smd = if (all(is.na(differences))) NA_real_ else max(differences, na.rm = TRUE)
  )
}

select_balance_rows <- function(x, estimand) {
  x$balance[x$balance$estimand == estimand & !x$balance$beyond, ]
}
