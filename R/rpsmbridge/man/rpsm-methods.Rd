\name{rpsm-methods}
\alias{rpsm-methods}
\alias{print.rpsm}
\alias{summary.rpsm}
\alias{print.summary.rpsm}
\alias{coef.rpsm}
\alias{vcov.rpsm}
\alias{confint.rpsm}
\alias{nobs.rpsm}
\alias{tidy.rpsm}
\alias{tidy}
\alias{glance.rpsm}
\alias{glance}
\alias{plot.rpsm}
\alias{update.rpsm}
\title{Read a Result}
\description{The estimates, checks and plots of a result from \code{\link{rpsm}}.}
\usage{
\method{print}{rpsm}(x, ...)
\method{summary}{rpsm}(object, ...)
\method{coef}{rpsm}(object, ...)
\method{vcov}{rpsm}(object, ...)
\method{confint}{rpsm}(object, parm, level = 1 - object$study$alpha, ...)
\method{nobs}{rpsm}(object, ...)
\method{tidy}{rpsm}(x, conf.level = 1 - x$study$alpha, ...)
\method{glance}{rpsm}(x, ...)
\method{plot}{rpsm}(x,
     type = c("balance", "overlap", "estimates", "subgroups", "survival"),
     estimand = x$primary_estimand, n = 25, outcome = NULL, ...)
\method{update}{rpsm}(object, formula., ..., evaluate = TRUE)
}
\arguments{
  \item{x, object}{A result.}
  \item{parm}{The names or numbers of the estimates. By default, all.}
  \item{level, conf.level}{The confidence level. It follows the study's \code{alpha}, and so is
    0.99 by default.}
  \item{type}{A Love plot, each group's scores before matching, a forest plot of the estimates or
    of the subgroups, or the weighted survival curves.}
  \item{estimand}{Whose weights the Love plot uses.}
  \item{n}{The most covariates to show in the Love plot. The worst are chosen.}
  \item{outcome}{Whose estimates or survival curves to plot. The default is the first.}
  \item{formula.}{Changes to the formula, as for \code{\link{update.formula}}.}
  \item{evaluate}{Whether to run the updated call or to return it.}
  \item{\dots}{For \code{update}, arguments of the call to replace; \code{NULL} restores a default.
    Otherwise ignored.}
}
\value{
  \code{coef}, \code{vcov}, \code{confint} and \code{tidy} have an entry per estimate. Its name is
  the term, such as \code{"adjusted"}, extended by a measure other than a difference, a subgroup
  and an outcome other than the first, as in \code{"Unit.died: adjusted hazard ratio"}. A refused
  estimate is \code{NA}, and \code{tidy} gives the reason under \code{note}.

  For a ratio, \code{std.error} and \code{statistic} in \code{tidy} refer to its logarithm, and
  \code{vcov} holds the delta-method variance of the ratio itself. Covariances between estimates
  are not estimated, so they are \code{NA}. \code{adj.p.value} is Holm's correction across
  outcomes.

  \code{glance} describes the design in one row: the method, the estimand, the counts, the
  effective sizes and the largest absolute standardised difference. \code{nobs} counts the matched
  units. \code{summary} holds the \code{text} that it prints, with \code{estimates} and
  \code{balance}.

  \code{update} repeats the call without its \code{out}, so that it replaces no saved result. It
  cannot change the settings in a study file.
}
