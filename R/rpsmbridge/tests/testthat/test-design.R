design_directory <- tempfile()
patients$older <- patients$age > 50
patients$sampling <- 1 + (patients$dose > 0)
design <- rpsm_design(
  drug ~ age + dose, patients[!names(patients) %in% c("cost", "days", "died")],
  sampling_weights = "sampling", out = design_directory, report = FALSE
)
result <- estimate_effects(
  design,
  data = patients, outcome = ~ Surv(days, died), other_outcomes = ~ log(cost),
  effects = list(subgroups = "older")
)

test_that("a design has balance and weights, and no estimates", {
  expect_identical(nrow(tidy(design)), 0L)
  expect_identical(dim(vcov(design)), c(0L, 0L))
  expect_identical(glance(design)$nobs, nrow(matched_data(design)))
  expect_error(list_plotted_texts(design, "estimates"), "no estimates", class = "rpsm_study_error")
})

test_that("effects use the design's sets and weights", {
  columns <- c("matched_set", "weight")
  expect_equal(matched_data(result)[columns], matched_data(design)[columns])
})

test_that("tidy labels each outcome and subgroup", {
  rows <- tidy(result)
  expect_identical(unique(rows$outcome), c("Unit.died", "Unit.log(cost)"))
  expect_length(na.omit(rows$subgroup), 2)
  expect_equal(unname(confint(result)), do.call(rbind, result$estimates$ci))
})

test_that("matched data reproduce the survival curves with survfit", {
  data <- matched_data(result)
  curves <- survival::survfit(survival::Surv(days, died) ~ drug, data, weights = weight)
  expected <- summary(curves, times = unique(result$survival_curves$time))$surv
  expect_equal(result$survival_curves$survival, expected)
})

test_that("the inputs for cobalt separate sampling weights from the design's", {
  inputs <- get_balance_inputs(design)
  expect_equal(inputs$s.weights, patients$sampling)
  expect_equal(inputs$weights * inputs$s.weights, design$weights$weight_ATO)
})

test_that("the plots of effects draw their labels", {
  expect_contains(list_plotted_texts(result, "subgroups"), "All matched units")
  counts <- as.character(table(patients$drug))
  expect_contains(list_plotted_texts(result, "survival"), c("Time until Unit.died", counts))
  expect_contains(list_plotted_texts(result, "estimates"), "Hazard ratio, with 99% interval")
  expect_false("unmatched" %in% list_plotted_texts(result, "estimates", outcome = "log(cost)"))
})

test_that("a plot of an absent part raises a study error", {
  expect_error(list_plotted_texts(fit, "survival"), "no survival", class = "rpsm_study_error")
  expect_error(list_plotted_texts(fit, "subgroups"), "no subgroups", class = "rpsm_study_error")
  expect_error(list_plotted_texts(result, "survival", outcome = "cost"), "one of Unit.died")
})

test_that("estimate_effects refuses what would change or replace the design", {
  expect_error(estimate_effects(fit), "rpsm_design", class = "rpsm_study_error")
  expect_error(estimate_effects(design, out = design_directory), "would replace")
  expect_error(estimate_effects(design_directory, outcome = "cost"), "does not hold the tables")
  expect_error(estimate_effects(design, outcome = ~ log(age)), "`age` defines")
})
