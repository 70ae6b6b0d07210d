get_confounder_columns <- function(settings) {
  unname(as.list(settings$entities$Unit$table[sub("^Unit[.]", "", settings$confounders)]))
}

test_that("a formula's terms are evaluated as by model.matrix, and missing values remain", {
  patients$age[1] <- NA
  offset <- 3
  formula <- drug ~ log(age + offset) + I(age^2) + poly(dose, 2) + grade:age + `blood sugar`
  settings <- resolve_study(formula, list(patients))$settings
  expected <- model.matrix(formula, model.frame(formula, patients, na.action = na.pass))
  actual <- do.call(cbind, get_confounder_columns(settings))
  expect_equal(actual, expected[, -1], ignore_attr = TRUE)
})

test_that("a factor term stays a factor", {
  columns <- get_confounder_columns(parse_study(drug ~ factor(site)))
  expect_identical(columns, list(factor(patients$site)))
})

test_that("the dot omits the treatment, outcomes, clusters and subtracted columns", {
  settings <- parse_study(
    drug ~ . - seen - `blood sugar`,
    outcome = ~ Surv(days, died), other_outcomes = ~ log(cost), cluster = "site"
  )
  expect_identical(settings$confounders, c("Unit.age", "Unit.dose", "Unit.grade", "Unit.stay"))
  expect_identical(settings$outcome, c(time = "Unit.days", event = "Unit.died"))
  expect_identical(settings$entities$Unit$table$`log(cost)`, log(patients$cost))
})

test_that("a condition on the left side is one treatment column", {
  settings <- parse_study(dose > 0 ~ age)
  column <- settings$entities$Unit$table[[sub("^Unit[.]", "", settings$treatment)]]
  expect_identical(column, patients$dose > 0)
})

test_that("matching settings take plain column names", {
  matching <- list(exact = ~ grade + site, cutpoints = list(age = c(40, 60)))
  expect_identical(
    parse_study(drug ~ age, matching = matching)$matching,
    list(exact = c("Unit.grade", "Unit.site"), cutpoints = list(Unit.age = c(40, 60)))
  )
})

test_that("a term that is computed from the outcome or the treatment is refused", {
  expect_error(parse_study(drug ~ log(cost), outcome = "cost"), "`cost` defines")
  expect_error(parse_study(dose > 0 ~ I(dose^2)), "`dose` defines", class = "rpsm_study_error")
})

test_that("an invalid formula raises a study error", {
  expect_error(parse_study(drug ~ aeg), "aeg", class = "rpsm_study_error")
  expect_error(parse_study(drug ~ . - cots), "`cots` in the formula", class = "rpsm_study_error")
  expect_error(parse_study(drug ~ 1), "one confounder", class = "rpsm_study_error")
  expect_error(parse_study(~age), "treatment ~ confounders", class = "rpsm_study_error")
  expect_error(rpsm(drug ~ age), "data frame", class = "rpsm_study_error")
  expect_error(parse_study(drug ~ age, outcome = patients$cost), "must name columns")
})

test_that("update changes the formula and the settings, and forgets the output directory", {
  call <- update(formula_fit, . ~ . - grade + dose, alpha = 0.05, evaluate = FALSE)
  expect_equal(call$study, drug ~ log(age) + `blood sugar` + dose, ignore_attr = TRUE)
  expect_identical(as.list(call)[c("data", "alpha")], list(data = quote(patients), alpha = 0.05))
  expect_false("out" %in% names(call))
})

test_that("update overrides a setting of a list", {
  call <- update(fit, aggregates = "max", evaluate = FALSE)
  actual <- resolve_study(eval(call$study), as.list(call)["aggregates"])$settings
  expect_mapequal(actual, replace(settings, "aggregates", "max"))
})

test_that("update refuses a result without a call or a formula", {
  expect_error(update(read_rpsm(output_directory)), "no call", class = "rpsm_study_error")
  expect_error(update(fit, . ~ . + age), "no formula", class = "rpsm_study_error")
})
