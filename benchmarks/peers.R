# The peers, as their manuals advise. Usage: Rscript peers.R RECIPE FILE.
# Prints the recipe's seconds, and the total distance within its sets. Scores go to FILE.scores.

suppressPackageStartupMessages(library(optmatch))
invisible(loadNamespace("MatchIt"))
options(optmatch_max_problem_size = Inf)
arguments <- commandArgs(trailingOnly = TRUE)
units <- read.csv(arguments[2])
score <- if (!is.null(units$score)) setNames(units$score, rownames(units))
variables <- grep("^x[0-9]+$", names(units), value = TRUE)

recipes <- list(
  matchit = function() {
    MatchIt::matchit(treated ~ 1, units, method = "full", distance = units$score)$subclass
  },
  caliper = function() {
    fullmatch(match_on(score, z = units$treated, caliper = 0.2 * sd(score)), data = units)
  },
  exact = function() {
    strata <- exactMatch(treated ~ stratum, data = units)
    fullmatch(match_on(score, z = units$treated, within = strata), data = units)
  },
  mahalanobis = function() {
    fullmatch(match_on(reformulate(variables, "treated"), data = units), data = units)
  },
  max_controls = function() {
    fullmatch(match_on(score, z = units$treated), max.controls = 10, data = units)
  },
  study = function() {
    # glm diverges if it is given the towns with one treatment group, so they get a constant score.
    is_mixed <- !ave(units$treated, units$town) %in% 0:1
    formula <- reformulate(c(variables, "factor(town)"), "treated")
    model <- suppressWarnings(glm(formula, binomial, units[is_mixed, ]))
    stopifnot(model$converged)
    score <<- setNames(replace(40 * units$treated - 20, is_mixed, predict(model)), rownames(units))
    units$set <- fullmatch(match_on(score, z = units$treated), data = units)
    summary(lm(outcome ~ treated + set, units))
    units$set
  }
)
seconds <- system.time(sets <- recipes[[arguments[1]]]())[["elapsed"]]
writeLines(sprintf("%.17g", score), paste0(arguments[2], ".scores"))

points <- as.matrix(score)
if (arguments[1] == "mahalanobis") {
  points <- as.matrix(units[variables])
  within <- residuals(lm(points ~ units$treated))
  points <- points %*% solve(chol(crossprod(within) / (nrow(units) - 2)))
}
compute_set_total <- function(members) {
  treated <- units$treated[members] == 1
  sum(as.matrix(dist(points[members, , drop = FALSE]))[treated, !treated])
}
total <- sum(vapply(split(seq_along(sets), as.integer(sets)), compute_set_total, numeric(1)))
cat(sprintf("%.17g", c(seconds, total)))
