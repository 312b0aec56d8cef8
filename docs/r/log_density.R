# One site's part in a round: Rscript log_density.R DATA.csv K POINTS.csv ANSWER.csv
# The model is y ~ N(mu, sigma²), with the prior 1 / sigma shared out among K sites.

args <- commandArgs(trailingOnly = TRUE)
y <- read.csv(args[1])$y
sites <- as.numeric(args[2])
points <- read.csv(args[3])

log_density <- function(mu, sigma) sum(dnorm(y, mu, sigma, log = TRUE)) - log(sigma) / sites

values <- mapply(log_density, points$mu, points$sigma)
write.csv(data.frame(id = points$id, log_density = values), args[4], row.names = FALSE)
