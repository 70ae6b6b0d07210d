# Plots of a result, in base graphics.

colours <- c(treated = "#D55E00", controls = "#0072B2", before = "#999999")

plot.rpsm <- function(x, type = c("balance", "overlap", "estimates", "subgroups", "survival"),
                      estimand = x$primary_estimand, n = 25, outcome = NULL, ...) {
  previous_parameters <- graphics::par(mar = c(4, 4, 2, 1))
  on.exit(graphics::par(previous_parameters))
  switch(match.arg(type),
    balance = plot_balance(x, estimand, n),
    overlap = plot_overlap(x),
    estimates = plot_estimates(x, outcome),
    subgroups = plot_subgroups(x),
    survival = plot_survival(x, outcome)
  )
  invisible(x)
}

# An empty plot with a labelled row each, top down.
draw_row_axes <- function(labels, limits, title, fonts = 1, ...) {
  max_width <- max(graphics::strwidth(labels, "inches", font = max(fonts)))
  size <- min(0.8, 0.55 * graphics::par("fin")[1] / max_width)
  graphics::par(mai = replace(graphics::par("mai"), 2, size * max_width + 0.3))
  rows <- c(length(labels) + 0.5, 0.5)
  plot(limits, rows, ylim = rows, type = "n", yaxt = "n", xlab = title, ylab = "", ...)
  draw_margin_text(labels, 2, 0.5, at = seq_along(labels), las = 1, size = size, font = fonts)
  graphics::abline(h = seq_along(labels), col = "grey93")
}

# Unlike strwidth(), mtext() ignores the scaling of a layout with several panels.
draw_margin_text <- function(..., size = 0.8) {
  graphics::mtext(..., cex = size * graphics::par("cex"))
}

draw_top_legend <- function(...) {
  graphics::legend("bottomright", ..., horiz = TRUE, inset = c(0, 1), xpd = TRUE, bty = "n")
}

plot_balance <- function(x, estimand, n) {
  rows <- select_balance_rows(x, estimand)
  if (nrow(rows) == 0) {
    raise_error(
      "rpsm_study_error", "The result has no balance statistics for ", estimand,
      ". List it under `effects = list(estimands = ...)`."
    )
  }
  worst <- order(-abs(rows$smd_after) - abs(rows$smd_before) / 4)[seq_len(min(n, nrow(rows)))]
  title <- "Absolute standardised difference"
  if (length(worst) < nrow(rows)) title <- sprintf("%s (worst %d of %d)", title, n, nrow(rows))
  rows <- rows[worst[order(rows$hops[worst])], ]
  sizes <- abs(rows[c("smd_before", "smd_after")])
  draw_row_axes(rows$covariate, range(0, 0.1, sizes, na.rm = TRUE), title)
  graphics::abline(v = 0.1, lty = 2)
  fill_colours <- colours[c("before", "controls")]
  graphics::matpoints(sizes, seq_len(nrow(rows)), pch = c(1, 16), col = fill_colours)
  draw_top_legend(c("Before", "After matching"), pch = c(1, 16), col = fill_colours)
}

plot_overlap <- function(x) {
  scored <- x$units[!is.na(x$units$score), ]
  breaks <- pretty(scored$score, 50)
  shares <- vapply(1:0, function(group) {
    counts <- graphics::hist(scored$score[scored$treated == group], breaks, plot = FALSE)$counts
    (2 * group - 1) * 100 * counts / sum(counts)
  }, numeric(length(breaks) - 1))
  plot(range(breaks), range(shares), type = "n", yaxt = "n",
       xlab = "Propensity score (logit)", ylab = "Share of group (%)")
  graphics::axis(2, pretty(shares), abs(pretty(shares)), las = 1)
  fill_colours <- grDevices::adjustcolor(colours[1:2], 0.7)
  graphics::rect(breaks[-length(breaks)], 0, breaks[-1], shares,
                 col = fill_colours[col(shares)], border = "white")
  draw_top_legend(c("Treated", "Controls"), fill = fill_colours, border = NA)
}
