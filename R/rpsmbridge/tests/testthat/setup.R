set.seed(1)
n <- 400
people <- data.frame(
  id = paste0("Zo\u00eb ", sample(n)),
  age = replace(rnorm(n), 1:20, NA),
  diet = factor(sample(c("v\u00e9g\u00e9", "10", "20", NA), n, replace = TRUE)),
  joined = as.Date("2024-06-01") + sample(100, n, replace = TRUE),
  town = sample(c(1:5, NA), n, replace = TRUE)
)
people$quit <- runif(n) < plogis(ifelse(is.na(people$age), 0, people$age / 2))
people$gain <- replace(people$quit + rnorm(n), 21:23, NA)
ties <- data.frame(a = people$id, b = people$id[c(2:n, 1)], on = people$joined + c(-1, 0))

settings <- list(
  entities = list(
    Person = list(table = people, key = "id"),
    Town = list(table = data.frame(town = 1:5), key = "town")
  ),
  relationships = list(
    Calls = list(
      table = ties, cardinality = "many-to-many", symmetric = FALSE, time = "on",
      from = c(entity = "Person", column = "a"), to = c(entity = "Person", column = "b")
    ),
    Lives = list(
      table = people, cardinality = "many-to-one",
      from = c(entity = "Person", column = "id"), to = c(entity = "Town", column = "town")
    )
  ),
  treatment = "Person.quit",
  outcome = "Person.gain",
  confounders = c("Person.age", "Person.diet"),
  aggregates = "mean",
  cutoff = "Person.joined",
  effects = list(estimands = "ATT")
)
output_directory <- tempfile("a result ")
fit <- rpsm(settings, out = output_directory, report = FALSE)

patients <- data.frame(
  age = runif(n, 20, 80),
  dose = rnorm(n),
  grade = ordered(sample(c("low", "mid", "high"), n, replace = TRUE), c("low", "mid", "high")),
  site = sample(40, n, replace = TRUE),
  seen = as.Date("2024-06-01") + seq_len(n),
  stay = as.difftime(rpois(n, 5), units = "days"),
  "blood sugar" = rnorm(n),
  check.names = FALSE
)
patients$drug <- rbinom(n, 1, plogis((patients$age - 60) / 30))
patients$cost <- exp(patients$drug + patients$age / 50 + rnorm(n, sd = 0.3))
patients$days <- pmin(ceiling(rexp(n, exp(patients$drug / 2) / 20)), 30)
patients$died <- patients$days < 30
formula_fit <- rpsm(
  drug ~ log(age) + grade + `blood sugar`, patients,
  outcome = "cost", effects = list(estimands = "ATT"), out = tempfile(), report = FALSE
)

parse_study <- function(formula, ...) resolve_study(formula, list(data = patients, ...))$settings
