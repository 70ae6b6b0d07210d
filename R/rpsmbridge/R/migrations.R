# Upgrades of a parsed result.json, one function per format step, as in results/migrations.py.
# Only these functions interpret message text.

format_1_prefixes <- c(
  treatment_missing = "treatment is missing",
  outcome_missing = "outcome is missing",
  score_missing = "supplied score is missing",
  one_group_block = "block has one",
  outside_support = "outside common support",
  stratum_missing = "exact-matching value",
  one_group_stratum = "exact stratum",
  no_permitted_partner = "no permitted partner",
  outside_caliper = "no partner within",
  unpaired = "not needed for a pair",
  surplus = "surplus",
  unreachable = "no path within",
  excluded = "listed under exclude",
  determined_by_block = "determined by",
  replaced_by_shares = "the attribute is categorical",
  constant = "constant",
  undefined = "undefined",
  collinear = "collinear",
  too_few_sets = "No p-value: a test needs",
  no_residual_variance = "No p-value: the outcome",
  too_few_units = "Not estimated: too few",
  treatment_determined = "Not estimated: within sets",
  outcome_determined = "Not estimated: the covariates",
  no_events = "Not estimated: one group",
  poor_overlap = "Refused: overlap",
  hub_controls = "Also controls"
)

parse_reason_codes <- function(messages) {
  find_code <- function(text) names(format_1_prefixes)[startsWith(text, format_1_prefixes)][1]
  vapply(messages, find_code, character(1), USE.NAMES = FALSE)
}

# Reduces "[User, Visits, Place].Rating" to "Place.Rating", keeping any text that follows.
parse_attributes <- function(variables) {
  terminals <- gsub("^.*[[,]|(:\\w+)?\\s*\\]\\s*$", "", sub("[.].*", "", variables), perl = TRUE)
  sprintf("%s.%s", trimws(terminals), trimws(sub("^[^.]*[.]?", "", variables)))
}

infer_confounders <- function(study, dictionary) {
  included <- grep("^\\s*degree\\s*\\(|[.]id$", unlist(study$include), value = TRUE, invert = TRUE)
  confounders <- unique(parse_attributes(c(unlist(study$confounders), included)))
  sources <- parse_attributes(dictionary$covariate)
  rows <- lapply(confounders, function(name) {
    is_source <- sources %in% paste0(name, c("", ")")) | startsWith(sources, paste0(name, " = "))
    covariates <- dictionary[is_source, ]
    is_used <- any(covariates$reason_code %in% c(NA, "determined_by_block", "collinear"))
    data.frame(
      confounder = name,
      used = is_used,
      dropped = if (is_used) "" else c(covariates$dropped, "")[1],
      reason_code = if (is_used) NA_character_ else covariates$reason_code[1]
    )
  })
  if (length(rows)) do.call(rbind, rows) else list()
}

migrate_format_1 <- function(result, column_names) {
  result$estimates$reason_code <- parse_reason_codes(result$estimates$note)
  result$estimates$scale <- ifelse(result$estimates$measure == "risk ratio", "log", "identity")
  result$unit_flow$reason_code <- parse_reason_codes(result$unit_flow$step)
  if (length(result$dictionary)) {
    rows <- result$dictionary
    paths <- sub("^[^[]*(\\[[^]]*\\]).*", "\\1", rows$covariate)
    rows$reason_code <- parse_reason_codes(rows$dropped)
    rows$path <- ifelse(is.na(rows$hops), NA, paths)
    rows$aggregate <- ifelse(rows$kind == "aggregate", sub("[(].*", "", rows$covariate), NA)
    result$dictionary <- rows
  }
  result$confounders <- infer_confounders(result$study, result$dictionary)
  examples <- " \\(['\"].* in row .*\\)|(?<=only in case): .*(?=[.]$)" # Keys and categories.
  if (length(result$notes)) result$notes <- gsub(examples, "", result$notes, perl = TRUE)
  result$primary_term <- "within sets"
  result$overview <- result$summary
  result$columns <- lapply(result$columns, function(names) match(names, column_names) - 1)
  result
}

# Element i upgrades format i.
migrations <- list(migrate_format_1)
current_format <- length(migrations) + 1L

migrate_result <- function(result, column_names) {
  while (result$format_version < current_format) {
    result <- migrations[[result$format_version]](result, column_names)
    result$format_version <- result$format_version + 1L
  }
  result
}
