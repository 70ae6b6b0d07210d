# The R side of the bridge. Python sources this file into a private environment.

bridge_options <- list(
  optmatch_max_problem_size = Inf,
  # Recovery omits controls without a warning.
  fullmatch_try_recovery = FALSE,
  optmatch_verbose_messaging = FALSE,
  warn = 0,
  OutDec = ".",
  scipen = 0
)

# Evaluates `code` under `bridge_options`. Returns its value, and its warnings and error as text.
capture_conditions <- function(code) {
  previous_options <- options()
  on.exit(options(previous_options[intersect(names(bridge_options), names(previous_options))]))
  warning_messages <- character()
  error_message <- character()
  value <- tryCatch(
    withCallingHandlers(
      {
        # Loading optmatch resets its options, so it comes first.
        options(warn = 0)
        loadNamespace("optmatch")
        previous_options <- c(previous_options, options())
        options(bridge_options)
        code
      },
      warning = function(condition) {
        warning_messages <<- c(warning_messages, conditionMessage(condition))
        invokeRestart("muffleWarning")
      }
    ),
    error = function(condition) {
      error_message <<- conditionMessage(condition)
      character()
    }
  )
  list(value, warning_messages, error_message)
}

# Returns whether each arc is within a matched set, the dual price of each node, and the step to
# which the distances were rounded. The result is empty if `fullmatch` reports infeasibility.
call_fullmatch <- function(rows, cols, distances, dimension, min_controls, max_controls,
                           omit_fraction, tolerance) {
  unit_names <- c(sprintf("t%d", seq_len(dimension[1])), sprintf("c%d", seq_len(dimension[2])))
  is_row <- seq_along(unit_names) <= dimension[1]
  distance_matrix <- methods::new(
    methods::getClass("InfinitySparseMatrix", where = asNamespace("optmatch")),
    distances,
    rows = rows, cols = cols, dimension = dimension,
    rownames = unit_names[is_row], colnames = unit_names[!is_row]
  )
  omit_fraction <- if (omit_fraction > 0) omit_fraction else NA_real_
  if (length(unit_names) >= min_padded_unit_count) {
    distance_matrix <- add_padding_block(distance_matrix)
    min_controls <- c(min_controls, 1)
    max_controls <- c(max_controls, 1)
    omit_fraction <- c(omit_fraction, NA)
  }
  sets <- optmatch::fullmatch(
    distance_matrix,
    min.controls = min_controls,
    max.controls = max_controls,
    omit.fraction = omit_fraction,
    tol = tolerance,
    solver = "LEMON.NetworkSimplex",
    data = data.frame(row.names = union(unit_names, unlist(dimnames(distance_matrix))))
  )
  set_codes <- as.integer(unclass(sets))[seq_along(unit_names)]
  if (all(is.na(set_codes))) {
    return(numeric())
  }
  is_selected <- set_codes[rows] == set_codes[dimension[1] + cols]
  flow_solution <- attr(sets, "MCFSolutions")
  nodes <- flow_solution@nodes
  unit_indexes <- match(unit_names, nodes$name)
  is_sink <- is.na(nodes$upstream_not_down) & nodes$groups == nodes$groups[unit_indexes[1]]
  prices <- nodes$price[c(unit_indexes, which(is_sink))]
  c(is_selected & !is.na(is_selected), prices, flow_solution@subproblems$resolution[1])
}

# `fullmatch` labels the sets of a single block in quadratic time, and those of several blocks of
# unequal size in linear time. From this many units, that outweighs the cost of a second block.
min_padded_unit_count <- 5000

# Returns `distances` as the first of two blocks. The second block is one unrelated pair.
add_padding_block <- function(distances) {
  dimension <- distances@dimension + 1L
  row_names <- c(distances@rownames, "padding_row")
  column_names <- c(distances@colnames, "padding_column")
  groups <- factor(rep(c(1L, 2L, 1L, 2L), c(dimension[1] - 1L, 1L, dimension[2] - 1L, 1L)))
  names(groups) <- c(row_names, column_names)
  methods::new(
    methods::getClass("BlockedInfinitySparseMatrix", where = asNamespace("optmatch")),
    c(distances@.Data, 1),
    rows = c(distances@rows, dimension[1]), cols = c(distances@cols, dimension[2]),
    dimension = dimension, rownames = row_names, colnames = column_names, groups = groups
  )
}

solve_problem <- function(...) {
  response <- capture_conditions(call_fullmatch(...))
  # Python retries or raises after a failed match, so optmatch's warning about it is redundant.
  if (length(response[[1]]) == 0) response[[2]] <- character()
  response
}

# The first call loads optmatch's functions and S4 method tables.
load_solver <- function() solve_problem(1L, 1L, 1, c(1L, 1L), 1, 1, 0, 0)

get_versions <- function() {
  capture_conditions(c(format(getRversion()), getNamespaceVersion("optmatch")))
}
