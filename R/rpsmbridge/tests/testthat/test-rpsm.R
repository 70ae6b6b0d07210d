test_that("factors, NA, dates and accents are preserved", {
  expect_identical(fit$units$id, people$id)
  expect_identical(as.character(fit$covariates$`[Person].diet`), as.character(people$diet))
  expect_equal(fit$covariates$`[Person].age`, people$age, tolerance = 0)
  expect_identical(which(fit$units$excluded == "outcome is missing"), 21:23)
  expect_equal(fit$covariates$`degree([Person, Calls:out, Person])`, rep(1:0, n / 2))
})

test_that("a result prints and plots", {
  expect_output(print(fit), "Person.gain is")
  expect_output(print(summary(fit)), "Excluded: outcome is missing")
  expect_contains(list_plotted_texts(fit), "[Person].age")
  expect_contains(list_plotted_texts(fit, "overlap"), "Propensity score (logit)")
  expect_contains(list_plotted_texts(fit, "estimates"), c("adjusted", "ATT", "unmatched"))
  expect_error(list_plotted_texts(fit, estimand = "ATE"), class = "rpsm_study_error")
})

test_that("a saved result loads, unless it is missing or newer", {
  fields <- setdiff(names(fit), c("call", "unit_columns"))
  expect_identical(read_rpsm(output_directory)[fields], fit[fields])
  expect_error(read_rpsm(tempdir()), "no result.json", class = "rpsm_data_error")
  newer <- tempfile()
  dir.create(newer)
  file.copy(file.path(output_directory, "data.parquet"), newer)
  writeLines("{\"format_version\": 99}", file.path(newer, "result.json"))
  expect_error(read_rpsm(newer), "Upgrade", class = "rpsm_data_error")
})

test_that("errors become classed conditions", {
  expect_error(rpsm(settings, hosp = 2), "Did you mean 'hops'", class = "rpsm_study_error")
  expect_error(rpsm("study.yaml", hops = 2), "not both", class = "rpsm_study_error")
  settings$entities$Town$table <- data.frame(town = c(1:5, 5))
  error <- expect_error(rpsm(settings), "Town", class = "rpsm_data_error")
  expect_no_match(conditionMessage(error), "parquet")
  previous_options <- options(rpsmbridge.command = tempfile())
  on.exit(options(previous_options))
  expect_error(rpsm(settings), "not found", class = "rpsm_bridge_error")
})

test_that("the command inherits neither this R's home nor its libraries", {
  previous_options <- options(rpsmbridge.command = unname(Sys.which("env")))
  on.exit(options(previous_options))
  output <- capture.output(rpsm_cli())
  expect_true(any(startsWith(output, "PATH=")))
  expect_false(any(grepl("^(R_HOME|R_LIBS|LD_LIBRARY_PATH)", output)))
})

test_that("saved results name no temporary file", {
  expect_identical(fit$study$entities$Person$table, "<R data frame>")
  lines <- readLines(file.path(output_directory, "result.json"), warn = FALSE)
  expect_false(any(grepl(basename(tempdir()), lines, fixed = TRUE)))
})

test_that("matrix, nested and POSIXlt columns become vectors", {
  frame <- data.frame(id = 1:3, label = I(c("a", "b", "c")))
  frame$scaled <- scale(c(1, 2, 3))
  frame$basis <- cbind(low = 4:6, high = 7:9)
  frame$nested <- data.frame(a = 1:3, b = 3:1)
  frame$means <- tapply(c(5, 6, 7), 1:3, mean)
  frame$time <- as.POSIXlt(.POSIXct(1:3, "UTC"))
  frame$items <- list(1, 1:2, NULL)
  expected <- list(
    id = 1:3, label = c("a", "b", "c"), scaled = c(-1, 0, 1), basis.low = 4:6, basis.high = 7:9,
    nested.a = 1:3, nested.b = 3:1, means = c(5, 6, 7), time = .POSIXct(1:3, "UTC")
  )
  expect_equal(flatten_columns(frame), expected)
})
