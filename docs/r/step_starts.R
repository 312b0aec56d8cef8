# Rscript step_starts.R STARTS.csv STEPPED.csv: take ten steps from each start.
source("metropolis.R")
set.seed(1)

files <- commandArgs(TRUE)
x <- as.matrix(read.csv(files[1]))
for (i in 1:10) x <- metropolis_step(x)
write.csv(x, files[2])
