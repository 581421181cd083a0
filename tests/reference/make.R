# Writes r.json, the answers of R's glm, sandwich and MASS on simulated data. Run it in this folder: Rscript make.R
library(sandwich)
set.seed(1)
n <- 60
X <- round(matrix(rnorm(3 * n), n), 3)
eta <- drop(0.5 + X %*% c(0.5, -0.3, 0))
weights <- sample(1:4, n, TRUE)
offset <- round(runif(n, -0.3, 0.3), 3)
clusters <- sample(letters[1:9], n, TRUE)
extra <- round(rnorm(n) + X[, 1], 3)
counts <- rnbinom(n, 2, mu = exp(eta + 1))
amounts <- round(rgamma(n, 3, 3 / exp(eta)), 3)
control <- glm.control(1e-14, 500)
models <- list(
  gaussian = list(round(eta + rnorm(n), 3), gaussian()),
  probit = list(rbinom(n, weights, pnorm(eta)) / weights, binomial("probit")),
  poisson = list(counts, poisson()),
  quasipoisson = list(counts, quasipoisson()),
  gamma = list(amounts, Gamma("log")),
  inverse_gaussian = list(amounts, inverse.gaussian("log")),
  negative_binomial = list(counts, NULL)
)

describe <- function(model) {
  y <- model[[1]]
  refit <- function(X) {
    if (is.null(model[[2]])) return(MASS::glm.nb(y ~ X + offset(offset), weights = weights, control = glm.control(1e-12, 500)))
    first <- glm(y ~ X + offset(offset), model[[2]], weights = weights, control = control)
    for (i in 1:30) first <- glm(y ~ X + offset(offset), model[[2]], weights = weights, control = control, start = coef(first))
    first
  }
  fit <- refit(X)
  smaller <- refit(X[, 1])
  found <- list(
    y = y, params = coef(fit), se = sqrt(diag(vcov(fit))), deviance = deviance(fit), null_deviance = fit$null.deviance,
    log_likelihood = logLik(fit), aic = AIC(fit), bic = BIC(fit), dispersion = summary(fit)$dispersion, df_resid = fit$df.residual,
    leverage = hatvalues(fit), cooks = cooks.distance(fit), mean_se = predict(fit, type = "response", se.fit = TRUE)$se.fit,
    cluster = sqrt(diag(vcovCL(fit, clusters)))
  )
  for (kind in c("response", "pearson", "working")) found[[kind]] <- residuals(fit, kind)
  found$deviance_residuals <- residuals(fit, "deviance")
  for (kind in paste0("HC", 0:3)) found[[kind]] <- sqrt(diag(vcovHC(fit, kind)))
  if (is.null(model[[2]])) return(c(found, overdispersion = 1 / fit$theta, ratio = (fit$twologlik - smaller$twologlik) / 2))
  known <- fit$family$family %in% c("binomial", "poisson")
  comparison <- anova(smaller, fit, test = if (known) "Chisq" else "F")
  c(found, list(
    pvalues = coef(summary(fit))[, 4], ratio = comparison[2, if (known) "Deviance" else "F"], ratio_pvalue = comparison[2, ncol(comparison)],
    score = anova(fit, refit(cbind(X, extra)), test = "Rao")$Rao[2] / summary(fit)$dispersion
  ))
}

json <- function(x) {
  if (is.list(x)) return(paste0("{", paste0('"', names(x), '": ', sapply(x, json), collapse = ",\n"), "}"))
  if (is.matrix(x)) return(paste0("[", toString(apply(x, 1, json)), "]"))
  items <- if (is.character(x)) paste0('"', x, '"') else ifelse(is.na(x), "NaN", sprintf("%.15g", x))
  if (length(x) > 1) paste0("[", toString(items), "]") else items
}
inputs <- list(version = R.version.string, X = X, weights = weights, offset = offset, clusters = clusters, extra = extra)
writeLines(json(c(inputs, list(models = lapply(models, describe)))), "r.json")
