\name{rpsm_cli}
\alias{rpsm_cli}
\title{Run Any rpsm Command}
\description{Runs a command such as \code{doctor}, \code{demo}, \code{paths} or \code{check}.}
\usage{
rpsm_cli(...)
}
\arguments{
  \item{\dots}{The command's words, each as a string. No shell is involved.}
}
\details{
  The program is the one named by the option \code{rpsmbridge.command} or else the environment
  variable \env{RPSM_COMMAND}. Failing those, it is the \command{rpsm} in this R's conda
  environment, or on the \env{PATH}. It starts an R of its own, so it does not inherit this R's
  home or library paths.
}
\value{What the command printed, invisibly.}
\examples{
rpsm_cli("--version")
}
