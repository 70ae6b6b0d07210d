library(testthat)
library(rpsmbridge)

test_check("rpsmbridge")
