# Fits the working folder's table with a smooth and a random intercept, twice. Saves the first time, the quicker, and η.
library(mgcv)
policies <- read.csv("table")
policies$postcode <- factor(policies$postcode)
inner <- readBin("knots", "double", 100)
knots <- list(ageph = c(rep(inner[1], 3), inner, rep(tail(inner, 1), 3)))
formula <- nclaims ~ power + fuel + s(ageph, bs = "ps", k = length(inner) + 2) + s(postcode, bs = "re") + offset(log(expo))
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time(fit <- bam(formula, poisson, policies, knots = knots, discrete = TRUE))
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), as.vector(fit$linear.predictors)), "answer")
