# Fits the working folder's X and y, twice. Saves the first time, the quicker, the coefficients and the Tweedie's power.
library(mgcv)
y <- readBin("y", "double", file.size("y") / 8)
X <- matrix(readBin("X", "double", file.size("X") / 8), length(y))
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time(fit <- gam(y ~ X, tw(), method = "ML"))
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), coef(fit), fit$family$getTheta(TRUE)), "answer")
