# Installs the R packages that rpsm_bridge needs, for an R outside conda.
# Run `Rscript install_r_deps.R`. It does nothing if all have the minimum version.

minimum_versions <- c(optmatch = "0.10.8")

is_installed <- function(package) {
  requireNamespace(package, quietly = TRUE) &&
    utils::packageVersion(package) >= minimum_versions[[package]]
}

missing_packages <- Filter(Negate(is_installed), names(minimum_versions))
if (length(missing_packages) > 0) {
  repos <- getOption("repos")
  repos[repos == "@CRAN@"] <- "https://cloud.r-project.org"
  library_path <- .libPaths()[1]
  if (file.access(library_path, 2) != 0) {
    library_path <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]][1])
    dir.create(library_path, recursive = TRUE, showWarnings = FALSE)
    .libPaths(c(library_path, .libPaths()))
  }
  utils::install.packages(missing_packages, lib = library_path, repos = repos)
  # install.packages only warns when it fails.
  failed_packages <- Filter(Negate(is_installed), missing_packages)
  if (length(failed_packages) > 0) {
    stop("Could not install ", toString(failed_packages), "; see the output above.", call. = FALSE)
  }
}
message("The R packages for rpsm_bridge are installed.")
