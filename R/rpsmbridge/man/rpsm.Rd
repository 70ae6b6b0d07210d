\name{rpsm}
\alias{rpsm}
\alias{rpsmbridge}
\title{Run a Relational Matching Study}
\description{
  Builds covariates along the links between tables, fits propensity scores, finds the optimal
  matched sets and tests the treatment within them. The \command{rpsm} command does the work; see
  \code{\link{rpsm_cli}} for how it is found.
}
\usage{
rpsm(study = NULL, ..., preset = NULL, out = NULL, report = !is.null(out))
}
\arguments{
  \item{study}{A formula \code{treatment ~ confounders}, the path of a study file, or a named list
    of settings.}
  \item{\dots}{Settings, named as in a study file: \code{entities}, \code{relationships},
    \code{treatment}, \code{outcome}, \code{confounders}, \code{hops}, \code{matching} and so on.
    They override those of a list. A \code{table} is a data frame, a file name or, for a
    relationship, an adjacency matrix of base R or \pkg{Matrix}. A formula needs the data frame
    \code{data}.}
  \item{preset}{\code{"paper"} follows Arbour et al. to the letter. It overrides the study's own.}
  \item{out}{A directory in which to keep the result. By default nothing is kept.}
  \item{report}{Whether to write \file{report.html} in \code{out}.}
}
\value{
  A list of class \code{"rpsm"} with the fields of \file{result.json}, such as \code{estimate},
  \code{p_value} and \code{ci}, and the data frames \code{units}, \code{covariates},
  \code{weights}, \code{unit_columns} and \code{balance}. The first four have a row per unit, in
  input order. See \link{rpsm-methods} and \code{\link{matched_data}}.
}
\section{Formulas}{
  A formula studies one table, as the entity \code{Unit}. Its terms are evaluated as by
  \code{\link{lm}}, but no row is dropped for a missing confounder. \code{.} stands for every
  column other than the treatment, the outcomes, the key, the cluster, the sampling weights and
  supplied scores. The treatment is 0/1, logical or yes/no; otherwise write a condition, as in
  \code{arm == "drug" ~ age}.

  \code{outcome}, \code{other_outcomes}, \code{placebo_outcomes}, \code{cluster},
  \code{sampling_weights}, \code{matching$exact}, \code{matching$mahvars}, \code{propensity$scores}
  and \code{effects$subgroups} take plain column names or a one-sided formula. A survival outcome
  is \code{~ Surv(time, event)}. The table's own settings \code{key}, \code{panel}, \code{where},
  \code{missing}, \code{not_missing}, \code{categorical} and \code{numeric} are arguments too.
  Without \code{key}, the key is \code{row_number}.
}
\section{Conditions}{
  Every error inherits from \code{rpsm_error}. The subclasses are \code{rpsm_study_error},
  \code{rpsm_data_error}, \code{rpsm_design_error} (no overlap, or an infeasible match),
  \code{rpsm_limit_error} and \code{rpsm_bridge_error} (the installation). Warnings have class
  \code{rpsm_warning}.
}
\references{
  Arbour, D., Marazopoulou, K., Garant, D. and Jensen, D. (2014). Propensity score matching for
  causal inference with relational data. Conference on Uncertainty in Artificial Intelligence,
  25--34.
}
\examples{
set.seed(1)
people <- data.frame(id = 1:400, age = rnorm(400))
people$quit <- rbinom(400, 1, plogis(people$age))
people$gain <- people$age + 2 * people$quit + rnorm(400)
tidy(rpsm(quit ~ age, data = people, outcome = "gain"))

ties <- data.frame(from = 1:399, to = 2:400)
fit <- rpsm(
  entities = list(Person = list(table = people, key = "id")),
  relationships = list(Knows = list(
    table = ties,
    from = c(entity = "Person", column = "from"),
    to = c(entity = "Person", column = "to"),
    cardinality = "many-to-many",
    symmetric = TRUE
  )),
  treatment = "Person.quit",
  outcome = "Person.gain",
  confounders = "Person.age"
)
summary(fit)
confint(fit)
plot(fit)
coef(lm(gain ~ quit, matched_data(fit), weights = weight))
}
