\name{matched_data}
\alias{matched_data}
\alias{augment.rpsm}
\alias{augment}
\alias{get_balance_inputs}
\alias{bal.tab.rpsm}
\title{Units, Sets and Weights for Other Packages}
\description{
  \code{matched_data} gives a data frame for \code{\link{lm}}, \pkg{marginaleffects},
  \pkg{survival} and \pkg{survey}. \code{augment} also keeps the excluded units.
  \code{get_balance_inputs} gives the list that the default \code{bal.tab} method of \pkg{cobalt}
  reads; \code{cobalt::bal.tab(x, estimand, ...)} calls it.
}
\usage{
matched_data(x, estimand = x$primary_estimand)
\method{augment}{rpsm}(x, data = NULL, estimand = x$primary_estimand, ...)
get_balance_inputs(x, estimand = x$primary_estimand)
}
\arguments{
  \item{x}{A result from \code{\link{rpsm}} or \code{\link{rpsm_design}}.}
  \item{estimand}{The population that the weights stand for: \code{"ATO"}, \code{"ATT"},
    \code{"ATC"} or \code{"ATE"}. One that the design does not support raises an
    \code{rpsm_design_error}.}
  \item{data}{A data frame with a row per unit, in input order. The default is the unit's table.}
  \item{\dots}{Ignored.}
}
\value{
  \code{matched_data} has a row per matched unit: its key, \code{treated}, \code{outcome},
  \code{score} (the logit), the factor \code{matched_set}, \code{weight}, the other columns of the
  unit's table with their classes, and the relational covariates. \code{weight} includes any
  sampling weights. Every name is syntactic: \code{mean([User, Friends, User].Age)} becomes
  \code{mean_User_Friends_User_Age}. A column of the table with one of the design's names gains
  the entity as a prefix, as in \code{Unit_weight}, and a message says so.

  \code{augment} returns \code{data} with \code{.treated}, \code{.score}, \code{.matched_set},
  \code{.excluded} (the reason) and \code{.weight}.

  \code{get_balance_inputs} returns \code{treat}, \code{covs}, \code{weights}, \code{s.weights} and
  \code{estimand}, for the units of the balance table.
}
\section{Standard errors}{
  Cluster on \code{matched_set} after full, pair or nearest matching. Use heteroskedasticity-robust
  errors after \code{cem}, \code{subclass}, \code{entropy} or matching with replacement.
}
