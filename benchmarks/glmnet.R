# Fits the path in the working folder's raw arrays twice, and saves the first time, the quicker time and then the parameters.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y")
X <- matrix(read("X"), length(y))
alphas <- read("alphas")
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time(
    fit <- glmnet(X, y, arguments[1], lambda = alphas, standardize = FALSE, thresh = as.numeric(arguments[2]))
  )
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), as.matrix(coef(fit))), "answer")
