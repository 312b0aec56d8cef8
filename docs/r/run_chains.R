# Rscript run_chains.R DRAWS.csv: run 20 chains, and save them with a chain column.
source("metropolis.R")
set.seed(1)

x <- matrix(runif(40), ncol = 2)
for (i in 1:200) x <- metropolis_step(x)  # warm-up
kept <- vector("list", 2000)
for (i in seq_along(kept)) {
  x <- metropolis_step(x)
  kept[[i]] <- cbind(chain = 1:20, x0 = x[, 1], x1 = x[, 2])
}
write.csv(do.call(rbind, kept), commandArgs(TRUE)[1])
