# Returns every string that plot() passes to the graphics device.
list_plotted_texts <- function(...) {
  pdf(NULL)
  on.exit(dev.off())
  dev.control("enable")
  plot(...)
  arguments <- lapply(recordPlot()[[1]], \(operation) as.list(operation[[2]])[-1])
  unname(rapply(arguments, identity, "character", how = "unlist"))
}
