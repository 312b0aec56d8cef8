# Leapfrog paths with a unit metric, one for each entry of x. The target is normal with mean 1 and sd 2.

normal_log_density <- function(x) dnorm(x, 1, 2, log = TRUE)
gradient <- function(x) (1 - x) / 4

leapfrog <- function(x, momentum, step_size, steps) {
  energy <- momentum^2 / 2 - normal_log_density(x)
  for (step in seq_len(steps)) {
    momentum <- momentum + step_size / 2 * gradient(x)
    x <- x + step_size * momentum
    momentum <- momentum + step_size / 2 * gradient(x)
  }
  gain <- momentum^2 / 2 - normal_log_density(x) - energy
  list(x = x, momentum = momentum, probability = pmin(1, exp(-gain)))
}
