\name{read_rpsm}
\alias{read_rpsm}
\title{Open a Saved Result}
\description{
  Opens a result that was saved from R, Python or the command line. Neither Python nor the
  original data are needed. A result of an earlier format is upgraded in memory.
}
\usage{
read_rpsm(folder)
}
\arguments{
  \item{folder}{The directory with \file{result.json} and \file{data.parquet}.}
}
\value{The same object as \code{\link{rpsm}} returns. Integer keys of \eqn{2^{53}} or more are
  character strings. A missing, corrupt or newer result raises an \code{rpsm_data_error}.}
