# Fits the working folder's X and y, twice. Saves the first time, the quicker, the coefficients and the thresholds.
y <- factor(readBin("y", "double", file.size("y") / 8))
X <- matrix(readBin("X", "double", file.size("X") / 8), length(y))
control <- list(reltol = as.numeric(commandArgs(TRUE)[1]), maxit = 1000)
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time(fit <- MASS::polr(y ~ X, control = control, Hess = TRUE))
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), coef(fit), fit$zeta), "answer")
