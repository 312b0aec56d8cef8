# Product Monte Carlo. `factors` is a list of K matrices, each S by p.

consensus <- function(factors) Reduce(`+`, factors) / length(factors)

discrepancy <- function(factors) {
  do.call(cbind, lapply(factors[-1], function(x) x - factors[[1]]))
}

pmc <- function(factors, h = identity) {
  fit <- lm(h(consensus(factors)) ~ discrepancy(factors))
  as.matrix(coef(fit))[1, ]  # the fit at D = 0
}
