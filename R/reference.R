# The textbook recipe in plain R: glm, a dense optimal match, and lm.
# Usage: Rscript reference.R DIRECTORY, where `rpsm verify --keep DIRECTORY` left its files.
#
# units.csv has a row per unit: treated, outcome, the covariates x1, x2, ..., the identifiers
# id1, ..., any Mahalanobis variables m1, ..., and the score and set that rpsm_bridge computed.
# term_logit is the part of the score that is due to selected terms, and tested_outcome is the
# outcome after adjustment by the outcome model.

suppressPackageStartupMessages(library(optmatch))
setwd(commandArgs(trailingOnly = TRUE))
units <- read.csv("units.csv")
settings <- as.list(read.csv("settings.csv"))
list_columns <- function(prefix) grep(paste0("^", prefix, "[0-9]+$"), names(units), value = TRUE)

# 1. Scores. A block with one treatment group has no finite score, so it is set aside.
fitted <- rep(TRUE, nrow(units))
repeat {
  before <- sum(fitted)
  for (id in list_columns("id")) {
    share <- ave(units$treated[fitted], units[[id]][fitted])
    fitted[fitted] <- share > 0 & share < 1
  }
  if (sum(fitted) == before) break
}
score <- units$actual_score
compared <- rep(FALSE, nrow(units))
probability_gap <- NA
if (settings$fit_scores) {
  data <- units[fitted, ]
  data[list_columns("x")] <- lapply(data[list_columns("x")], function(x) {
    x <- if (isTRUE(sd(x, na.rm = TRUE) > 1e-14 * abs(mean(x, na.rm = TRUE)))) c(scale(x)) else 0
    ifelse(is.na(x), 0, x)
  })
  ids <- Filter(function(id) length(unique(data[[id]])) > 1, list_columns("id"))
  terms <- c("1", sprintf("factor(%s)", ids), list_columns("x"))
  design <- model.matrix(reformulate(terms), data)
  # glm's own test for collinear columns is tied to its tolerance, and too strict at this one.
  rank <- qr(design)
  design <- design[, rank$pivot[seq_len(rank$rank)], drop = FALSE]
  # glm diverges from zero under a large offset. The likelihood has one maximum, whatever the start.
  start_logit <- (data$actual_score - data$term_logit) * any(data$term_logit != 0)
  model <- suppressWarnings(glm(
    data$treated ~ design - 1, binomial,
    offset = data$term_logit, start = qr.solve(design, start_logit), epsilon = 1e-12, maxit = 100
  ))
  logit <- model$linear.predictors
  probability_gap <- max(abs(plogis(logit) - plogis(score[fitted])))
  # A logit that is heading for infinity stops wherever the iterations do.
  compared[fitted] <- abs(logit) < 12
  score[compared] <- logit[abs(logit) < 12]
}
logit_gap <- max(abs(score - units$actual_score))

# 2. Matching, on every treated-control pair.
units$score <- score
units <- units[units$is_candidate == 1, ]
distance <- as.matrix(match_on(setNames(units$score, rownames(units)), z = units$treated))
strata <- split(units$stratum, units$treated)
forbidden <- distance > settings$caliper | outer(strata[["1"]], strata[["0"]], "!=")
if (length(list_columns("m")) > 0) {
  # The covariance is that of all these units, surplus or not.
  distance <- as.matrix(match_on(reformulate(list_columns("m"), "treated"), data = units))
}
distance[forbidden] <- Inf
distance[, colnames(distance) %in% rownames(units)[units$surplus == 1]] <- Inf
distance[rownames(distance) %in% rownames(units)[units$surplus == 1], ] <- Inf
finite <- is.finite(distance)
distance <- distance[rowSums(finite) > 0, colSums(finite) > 0, drop = FALSE]
options(optmatch_max_problem_size = Inf, fullmatch_try_recovery = FALSE)
scaled_distance <- distance / max(distance[is.finite(distance)], 1e-300)
ratios <- c(settings$min_controls, settings$max_controls)
if (settings$max_controls < 1) {
  # With max.controls <= 1/2, optmatch caps set size by the wrong group and can miss the optimum.
  scaled_distance <- t(scaled_distance)
  ratios <- round(1 / rev(ratios))
}
units$r_set <- fullmatch(
  scaled_distance,
  min.controls = ratios[1],
  max.controls = ratios[2],
  mean.controls = if (settings$pairs) settings$min_controls,
  tol = 1e-7,
  solver = "LEMON.NetworkSimplex",
  data = units
)
compute_total <- function(sets) {
  sets <- setNames(as.integer(sets), rownames(units))
  sum(distance[which(outer(sets[rownames(distance)], sets[colnames(distance)], "=="))])
}

# 3. The test, with errors as from summary.lm and sandwich::vcovCL.
run_test <- function(sets, outcome = units$outcome) {
  data <- data.frame(treated = units$treated, outcome = outcome, set = factor(as.integer(sets)))
  data <- data[!is.na(data$set), ]
  model <- lm(if (nlevels(data$set) > 1) outcome ~ treated + set else outcome ~ treated, data)
  centred <- data$treated - ave(data$treated, data$set)
  by_set <- tapply(centred * residuals(model), data$set, sum) / sum(centred^2)
  correction <- length(by_set) / (length(by_set) - 1) * (nrow(data) - 1) / model$df.residual
  row <- unname(coef(summary(model))["treated", ])
  c(estimate = row[1], classical = row[2], clustered = sqrt(correction * sum(by_set^2)),
    p_value = row[4], matched = nrow(data))
}

results <- c(
  logit_gap = logit_gap, probability_gap = probability_gap, compared = sum(compared),
  actual_total = compute_total(units$actual_set), r_total = compute_total(units$r_set),
  actual = run_test(units$actual_set), r = run_test(units$r_set),
  adjusted = run_test(units$actual_set, units$tested_outcome)[["estimate"]]
)
writeLines(sprintf("%s,%.17g", names(results), results), "results.csv")
