files <- list.files(c("R", "benchmarks", ".ci"), "[.]R$", recursive = TRUE, full.names = TRUE)
lints <- unlist(lapply(c(files, "install_r_deps.R"), lintr::lint), recursive = FALSE)
invisible(lapply(lints, print))
quit(status = length(lints) > 0)
