test_that("intervals are the saved ones, and narrow with the level", {
  expect_equal(unname(confint(fit)), do.call(rbind, fit$estimates$ci))
  expect_equal(unname(confint(fit, fit$primary_term)[1, ]), fit$ci)
  expect_gt(confint(fit, "ATT", level = 0.95)[1], confint(fit, "ATT")[1])
  expect_error(confint(fit, level = 95), "between 0 and 1", class = "rpsm_study_error")
})

test_that("tidy's statistic and degrees of freedom give its p-value", {
  rows <- tidy(fit)
  expect_equal(2 * pt(-abs(rows$statistic), rows$df), rows$p.value)
  expect_identical(unique(rows$outcome), "Person.gain")
})

test_that("vcov holds the squared errors, and no covariances", {
  expect_equal(vcov(fit)["adjusted", "adjusted"], fit$std_error^2)
  expect_identical(vcov(fit)["adjusted", "ATT"], NA_real_)
})

test_that("methods name and scale any rows of estimates", {
  fit$estimates <- data.frame(
    term = c("direct", "direct", "direct", "spillover"),
    outcome = c("P.a", "P.a", "P.b", "P.a"),
    subgroup = c(NA, "P.sex = f", NA, NA),
    measure = c("difference", "difference", "odds ratio", "difference"),
    scale = c("identity", "identity", "log", "identity"),
    estimate = c(-1, 1, 2, NA), std_error = c(1, 1, 0.5, NA), degrees_of_freedom = c(9, 9, 9, NA)
  )
  names <- c("direct", "direct | P.sex = f", "P.b: direct odds ratio", "spillover")
  expect_identical(coef(fit), setNames(c(-1, 1, 2, NA), names))
  expect_identical(unname(diag(vcov(fit))), c(1, 1, 1, NA))
  expect_equal(tidy(fit, 0.9)$conf.high[3], 2 * exp(0.5 * qt(0.95, 9)))
})

test_that("glance agrees with the matched data", {
  weights <- with(matched_data(formula_fit), weight[drug == 0])
  actual <- glance(formula_fit)
  expect_identical(actual$n.controls, length(weights))
  expect_equal(actual$ess.controls, sum(weights)^2 / sum(weights^2))
})
