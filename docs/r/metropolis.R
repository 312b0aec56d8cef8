# Random-walk Metropolis for the quadratic density. Each row of x is one chain.

log_density <- function(x) {
  inside <- rowSums(x < 0 | x > 1) == 0
  ifelse(inside, log(6 * rowSums((x - 0.5)^2)), -Inf)
}

acceptance <- function(x, y) pmin(1, exp(log_density(y) - log_density(x)))

metropolis_step <- function(x, sd = 0.5) {
  y <- x + rnorm(length(x), sd = sd)
  move <- runif(nrow(x)) < acceptance(x, y)
  x[move, ] <- y[move, ]
  x
}
