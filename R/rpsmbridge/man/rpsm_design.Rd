\name{rpsm_design}
\alias{rpsm_design}
\alias{estimate_effects}
\title{Fix the Design Before the Outcomes}
\description{
  \code{rpsm_design} matches and checks balance without reading any outcome.
  \code{estimate_effects} later estimates effects with the same sets and weights.
}
\usage{
rpsm_design(study = NULL, ..., preset = NULL, out = NULL, report = !is.null(out))
estimate_effects(design, study = NULL, ..., out = NULL, report = !is.null(out))
}
\arguments{
  \item{study}{A formula, a study file or a list of settings, as for \code{\link{rpsm}}.
    \code{estimate_effects} defaults to that of \code{rpsm_design}. A design that was read from a
    directory needs it again, with its \code{data} and \code{matching}.}
  \item{\dots}{Settings, as for \code{\link{rpsm}}. Those of \code{estimate_effects} are added to
    the design's: usually \code{outcome}, \code{other_outcomes}, \code{placebo_outcomes},
    \code{effects}, and \code{data} if the outcomes arrived later.}
  \item{preset, out, report}{As for \code{\link{rpsm}}.}
  \item{design}{A result of \code{rpsm_design}, or the directory in which it was saved.}
}
\details{
  In a formula without \code{outcome}, \code{.} includes every other column. Subtract the outcomes,
  or name them in \code{rpsm_design}.
}
\value{
  An object of class \code{"rpsm"}. That of \code{rpsm_design} has no estimates.
  \code{estimate_effects} raises an \code{rpsm_data_error} if the units, the treatment or a
  covariate changed after the design, and an \code{rpsm_study_error} if its options did.
}
