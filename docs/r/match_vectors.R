# Rscript match_vectors.R VECTORS.json: compare the R code with the cases that it covers.
source("metropolis.R")
source("leapfrog.R")
source("pmc.R")
source("read_json.R")

numbers <- function(x) as.numeric(unlist(x))  # this also reads "-inf"
rows <- function(x) do.call(rbind, lapply(x, numbers))

compute <- function(kind, inputs) {
  quadratic <- identical(inputs$target, "quadratic")
  if (kind == "log_density" && quadratic) {
    list(log_density = log_density(rows(inputs$x)))
  } else if (kind == "acceptance" && quadratic) {
    list(probability = acceptance(rows(inputs$x), rows(inputs$y)))
  } else if (kind == "leapfrog" && startsWith(inputs$target, "normal")) {
    leapfrog(numbers(inputs$x), numbers(inputs$momentum), inputs$step_size, inputs$steps)
  } else if (kind == "pmc" && inputs$consensus == "mean") {
    factor_k <- function(k) rows(lapply(inputs$samples, `[[`, k))
    factors <- lapply(seq_along(inputs$samples[[1]]), factor_k)
    # JSON lists a matrix by rows and R by columns, hence t().
    list(C = t(consensus(factors)), D = t(discrepancy(factors)),
         mean = pmc(factors), mean_square = pmc(factors, function(x) x^2))
  }
}

vectors <- read_json(commandArgs(TRUE)[1])
stopifnot(vectors$version == 1)
for (case in vectors$cases) {
  results <- compute(case$kind, case$inputs)
  for (name in names(results)) {
    ours <- as.numeric(results[[name]])
    theirs <- numbers(case$expected[[name]])
    near <- is.finite(theirs) & abs(ours - theirs) <= case$atol + case$rtol * abs(theirs)
    if (length(ours) != length(theirs) || !all(ours == theirs | near)) {
      stop(case$id, ": ", name, " differs")
    }
    cat(case$id, name, "matches\n")
  }
}
