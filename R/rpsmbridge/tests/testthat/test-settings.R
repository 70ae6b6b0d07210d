test_that("matrices, nominations, variables and an entity without a table reach the study", {
  set.seed(2)
  size <- 150
  pupils <- data.frame(id = paste0("p", seq_len(size)), age = rnorm(size), school = 1:10)
  pupils$first <- pupils$id[c(2:size, 1)]
  pupils$second <- replace(pupils$id[c(3:size, 1:2)], 1:50, NA)
  pupils$drinks <- rpois(size, 4)
  pupils$mark <- rnorm(size)
  friends <- matrix(sample(0:2, size^2, TRUE, c(0.94, 0.03, 0.03)), size)
  diag(friends) <- 0
  dimnames(friends) <- list(rev(pupils$id), rev(pupils$id))
  pupil <- c(entity = "Pupil")
  build_ties <- function(table, to = pupil, ...) {
    list(table = table, from = pupil, to = to, cardinality = "many-to-many", symmetric = FALSE, ...)
  }
  result <- rpsm(
    entities = list(Pupil = list(table = pupils, key = "id"), School = list()),
    relationships = list(
      Close = build_ties(friends, where = "value == 2"),
      Knows = build_ties(Matrix::Matrix(friends, sparse = TRUE)),
      Names = build_ties(pupils, list(entity = "Pupil", any_of = c("first", "second"))),
      Attends = list(
        table = pupils, from = pupil, to = c(entity = "School", column = "school"),
        cardinality = "many-to-one"
      )
    ),
    variables = c(Pupil.heavy = "drinks >= 5"),
    treatment = "Pupil.heavy", outcome = "Pupil.mark", confounders = "Pupil.age",
    include = sprintf("degree([Pupil, %s:out, Pupil])", c("Close", "Knows", "Names")),
    population = "age > -1.5", cluster = "[Pupil, Attends, School].id",
    hops = 0, blocking = FALSE, matching = list()
  )
  units <- augment(result)
  expect_equal(units$.treated, 1 * (pupils$drinks >= 5))
  expect_identical(units$.excluded %in% "outside the population", pupils$age <= -1.5)
  data <- matched_data(result)
  expect_equal(data$degree_Pupil_Close_out_Pupil, unname(rowSums(friends == 2)[data$id]))
  expect_equal(data$degree_Pupil_Knows_out_Pupil, unname(rowSums(friends > 0)[data$id]))
  expect_equal(data$degree_Pupil_Names_out_Pupil, 2 - is.na(data$second))
  expect_lte(max(tidy(result)$df), 9)
})

test_that("a panel's lags follow its unit and time columns", {
  set.seed(3)
  seasons <- expand.grid(year = 2001:2004, player = 1:60)[sample(240), ]
  seasons[c("wins", "moved")] <- list(rnorm(240), runif(240) < 0.4)
  result <- rpsm(
    moved ~ wins, seasons,
    key = c("player", "year"), panel = c(unit = "player", time = "year"),
    variables = list(next_wins = "lead(wins)"), outcome = "next_wins", where = "year >= 2002"
  )
  data <- matched_data(result)
  rows <- match(paste(data$player, data$year + 1), paste(seasons$player, seasons$year))
  expect_equal(data$outcome, seasons$wins[rows])
  expect_equal(result$n_units, 180)
})
