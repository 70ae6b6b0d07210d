matched <- matched_data(formula_fit, "ATT")

test_that("matched data hold the original columns with their classes", {
  expected <- stats::setNames(patients, sub(" ", "_", names(patients)))[matched$row_number, ]
  expect_equal(matched[names(expected)], expected)
})

test_that("matched data have unique syntactic names", {
  for (data in list(matched, matched_data(fit))) {
    expect_identical(names(data), make.names(names(data), unique = TRUE))
  }
  expect_identical(convert_names(c("a b", "a_b", "2nd")), c("a_b_2", "a_b", "x2nd"))
})

test_that("matched data reproduce the within-set estimate with lm and sandwich", {
  model <- lm(cost ~ drug + matched_set, matched)
  row <- formula_fit$estimates[formula_fit$estimates$term == "within sets", ]
  expect_equal(coef(model)[["drug"]], row$estimate)
  expect_equal(coef(summary(model))["drug", 2], row$std_errors$classical)
  clustered <- sandwich::vcovCL(model, cluster = ~matched_set, type = "HC0")
  expect_equal(sqrt(clustered["drug", "drug"]), row$std_errors$clustered)
  expect_identical(nobs(formula_fit), nobs(model))
})

test_that("matched data give marginaleffects and survey the same weighted difference", {
  model <- lm(cost ~ drug, matched, weights = weight)
  effect <- marginaleffects::avg_comparisons(model, variables = "drug", vcov = ~matched_set)
  design <- survey::svydesign(~matched_set, weights = ~weight, data = matched)
  expected <- coef(summary(survey::svyglm(cost ~ drug, design)))["drug", 1:2]
  expect_equal(c(effect$estimate, effect$std.error), unname(expected), tolerance = 0.005)
})

test_that("a table's own `weight` is reported under its new name", {
  formula_fit$unit_columns$Unit_weight <- patients$age
  expect_message(matched_data(formula_fit), "table's own is `Unit_weight`")
})

test_that("an unknown or refused estimand raises", {
  expect_error(matched_data(fit, "att"), "must be", class = "rpsm_study_error")
  fit$refusals$ATE <- "Refused: poor overlap"
  expect_error(matched_data(fit, "ATE"), "poor overlap", class = "rpsm_design_error")
})

test_that("augment keeps excluded units, with weight 0", {
  actual <- augment(fit, people, "ATT")
  expect_identical(actual[names(people)], people)
  expect_identical(actual$.weight[21:23], c(0, 0, 0))
  expect_identical(actual$.weight[!is.na(actual$.matched_set)], matched_data(fit, "ATT")$weight)
  expect_error(augment(fit, people[-1, ]), "400 units", class = "rpsm_data_error")
})

test_that("the inputs for cobalt reproduce the balance table", {
  inputs <- get_balance_inputs(fit, "ATT")
  compute_control_mean <- function(weights) {
    weighted.mean(inputs$covs$age, weights * (inputs$treat == 0), na.rm = TRUE)
  }
  expected <- subset(fit$balance, estimand == "ATT" & covariate == "[Person].age")
  expect_equal(compute_control_mean(1), expected$control_mean_before)
  expect_equal(compute_control_mean(inputs$weights), expected$control_mean_after)
})

test_that("set numbers become a factor with plain, ordered labels", {
  expected <- factor(c("100000", NA, "9", "100000"), c("9", "100000"))
  expect_identical(convert_to_set_factor(c(1e5, NA, 9, 1e5)), expected)
})
