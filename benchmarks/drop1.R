# Fits a formula to the working folder's table and tests its terms, twice. Saves the first time, the quicker, and each χ².
library(splines)
arguments <- commandArgs(TRUE)
policies <- read.csv("table", stringsAsFactors = TRUE)
formula <- as.formula(gsub("C(", "factor(", arguments[1], fixed = TRUE))
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time(tests <- drop1(glm(formula, poisson, policies), test = "Chisq"))
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), tests$LRT[-1]), "answer")
