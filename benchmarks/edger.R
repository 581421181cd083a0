# Tests the genes in the working folder's raw arrays twice. Saves the first time, the quicker, the overdispersions and
# each difference in deviance.
suppressMessages(library(edgeR))
read <- function(name) readBin(name, "double", file.size(name) / 8)
design <- cbind(1, read("X"))
counts <- matrix(read("y"), ncol = nrow(design))
offset <- read("offset") + log(sum(counts) / nrow(design))
seconds <- c()
for (attempt in 1:2) {
  timing <- system.time({
    estimate <- estimateDisp(counts, design, offset = offset)$trended.dispersion
    test <- glmQLFTest(fit <- glmQLFit(counts, design, estimate, offset = offset))
  })
  seconds <- c(seconds, timing[["elapsed"]])
}
writeBin(c(seconds[1], min(seconds), estimate, test$table$F * fit$var.post), "answer")
