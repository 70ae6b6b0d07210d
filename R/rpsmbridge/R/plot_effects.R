# Plots of the estimates, the subgroups and the survival curves.

# Returns the entry of `names` that `outcome` gives, with or without its entity.
select_outcome <- function(names, outcome, kind) {
  if (length(names) == 0) raise_error("rpsm_study_error", "The result has no ", kind, ".")
  is_selected <- names %in% outcome | sub("^[^.]*[.]", "", names) %in% outcome
  if (!is.null(outcome) && !any(is_selected)) {
    raise_error("rpsm_study_error", "`outcome` must be one of ", toString(unique(names)), ".")
  }
  names[which.max(is_selected)]
}

# The rows of tidy() for one outcome, in the measure of its primary estimate.
select_plotted_rows <- function(x, outcome = NULL) {
  rows <- cbind(tidy(x), is_log = get_estimate_rows(x)$is_log)
  rows <- rows[rows$outcome == select_outcome(rows$outcome, outcome, "estimates"), ]
  primary <- order(is.na(rows$estimate), rows$term != x$primary_term)[1]
  rows[rows$measure == rows$measure[primary], ]
}

# A row per label. One without an estimate is blank.
draw_forest <- function(x, labels, rows, row_colours, fonts = 1) {
  is_log <- rows$is_log[1]
  null_value <- if (is_log) 1 else 0
  measure <- sub("^(.)", "\\U\\1", rows$measure[1], perl = TRUE)
  draw_row_axes(
    labels, range(null_value, rows$estimate, rows$conf.low, rows$conf.high, na.rm = TRUE),
    sprintf("%s, with %g%% interval", measure, 100 * (1 - x$study$alpha)), fonts,
    log = if (is_log) "x" else ""
  )
  graphics::abline(v = null_value)
  graphics::segments(rows$conf.low, seq_along(labels), rows$conf.high, col = row_colours)
  graphics::points(rows$estimate, seq_along(labels), pch = 16, col = row_colours)
}

plot_estimates <- function(x, outcome) {
  rows <- select_plotted_rows(x, outcome)
  rows <- rows[is.na(rows$subgroup) & !is.na(rows$estimate), ]
  if (nrow(rows) == 0) raise_error("rpsm_study_error", "The outcome has no estimate to plot.")
  labels <- rows$term
  naive_estimate <- switch(rows$measure[1],
    "difference" = ,
    "risk difference" = x[["naive_difference"]],
    "hazard ratio" = x[["naive_hazard_ratio"]]
  )
  row_colours <- rep(colours[["controls"]], nrow(rows))
  if (!is.null(naive_estimate) && rows$outcome[1] == tidy(x)$outcome[1]) {
    rows[nrow(rows) + 1, "estimate"] <- naive_estimate
    labels <- c(labels, "unmatched")
    row_colours <- c(row_colours, colours[["before"]])
  }
  draw_forest(x, labels, rows, row_colours)
}

plot_subgroups <- function(x) {
  tests <- x[["subgroup_tests"]]
  if (length(tests) == 0) {
    raise_error(
      "rpsm_study_error", "The result has no subgroups. List variables under ",
      "`effects = list(subgroups = ...)`."
    )
  }
  rows <- select_plotted_rows(x)
  indices <- which(is.na(rows$subgroup) & rows$term == x$primary_term)
  labels <- "All matched units"
  for (test in seq_len(nrow(tests))) {
    heading <- tests$variable[test]
    levels <- match(tests$subgroups[[test]], rows$subgroup)
    level_labels <- substring(rows$subgroup[levels], nchar(paste(heading, "= ")) + 1)
    suffixes <- ifelse(is.na(rows$estimate[levels]), " (not estimated)", "")
    if (!is.na(tests$p_value[test])) {
      heading <- sprintf("%s (equal effects: p = %.2g)", heading, tests$p_value[test])
    }
    indices <- c(indices, NA, levels)
    labels <- c(labels, heading, paste0(level_labels, suffixes))
  }
  row_colours <- rep(c("grey20", colours[["controls"]]), c(1, length(labels) - 1))
  draw_forest(x, labels, rows[indices, ], row_colours, fonts = 1 + is.na(indices))
  graphics::abline(v = x$estimate, lty = 3, col = colours[["before"]])
}

plot_survival <- function(x, outcome) {
  points <- x[["survival_curves"]]
  outcome <- select_outcome(points$outcome, outcome, "survival outcome")
  points <- points[points$outcome == outcome, ]
  grid <- unique(points$time)
  ticks <- grid[signif(grid, 6) %in% signif(pretty(grid), 6)]
  graphics::par(mar = c(7.5, 6, 2, 1.5))
  plot(
    range(grid), 0:1,
    type = "n", las = 1, xaxs = "i", xaxt = "n", xlab = paste("Time until", outcome),
    ylab = sprintf("Survival (%s weights)", x$primary_estimand)
  )
  graphics::axis(1, ticks)
  left <- graphics::grconvertX(0.01, "nfc")
  draw_margin_text("Units at risk", 1, 4, at = left, adj = 0)
  arms <- c("Treated", "Controls")
  for (arm in 1:2) {
    rows <- points[points$treated == (arm == 1), ]
    graphics::polygon(
      c(rows$time, rev(rows$time)), c(rows$conf_low, rev(rows$conf_high)),
      col = grDevices::adjustcolor(colours[arm], 0.2), border = NA
    )
    graphics::lines(rows$time, rows$survival, col = colours[arm], lwd = 2)
    counts <- prettyNum(rows$at_risk[match(ticks, rows$time)], big.mark = ",")
    draw_margin_text(arms[arm], 1, 4 + arm, at = left, adj = 0, col = colours[arm])
    draw_margin_text(counts, 1, 4 + arm, at = ticks, col = colours[arm])
  }
  draw_top_legend(arms, col = colours[1:2], lwd = 2)
  draw_margin_text(sprintf("Pointwise %g%% intervals", 100 * (1 - x$study$alpha)), 3, 0.4, adj = 0)
}
