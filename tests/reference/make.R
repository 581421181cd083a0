# Writes r.json, the answers of R's glm, sandwich, MASS and mgcv on simulated data. Run it in this folder: Rscript make.R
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
  if (is.null(model[[2]])) return(c(found, overdispersion = 1 / fit$theta, twice_log_ratio = fit$twologlik - smaller$twologlik))
  known <- fit$family$family %in% c("binomial", "poisson")
  comparison <- anova(smaller, fit, test = if (known) "Chisq" else "F")
  c(found, list(
    pvalues = coef(summary(fit))[, 4], ratio = comparison[2, if (known) "Deviance" else "F"], ratio_pvalue = comparison[2, ncol(comparison)],
    score = anova(fit, refit(cbind(X, extra)), test = "Rao")$Rao[2] / summary(fit)$dispersion
  ))
}

# Formulas, on a table whose rows have frequency weights, and on new rows that reach beyond its range.
library(splines)
table <- data.frame(x = round(runif(n, 1, 9), 2), z = X[, 1], k = weights, y = counts, s = rbinom(n, 6, plogis(eta)), w = offset + 1)
new <- data.frame(x = c(0.5, 4.2, 11), z = c(0, 1, -1), k = 1:3)
terms <- c(
  "ns(x, df=4)", "ns(x, 3) * factor(k)", "0 + ns(x, df=3, intercept=TRUE)", "ns(x, knots=c(3, 5), Boundary.knots=c(2, 8))",
  "bs(x, df=6, degree=2)", "poly(x, 3) + scale(z)", "log(x, 2) + log(x + 1, base=10)", "I((x + z)^2) + I(-2^z)",
  "cut(x, c(0, 2.5, 5.12345, Inf))", "cut(z, 3, right=FALSE)", "cut(k, c(1, 2, 4), include.lowest=TRUE)",
  "factor(k, levels=c(4, 9, 3, 2, 1), labels=c('d', 'i', 'c', 'b', 'a'))", "I((x > 4) + (z > 0) - (k == 2))",
  "ifelse(x > 5, sqrt(x), pmax(z, 0, x - 4))"
)
formulas <- lapply(setNames(terms, terms), function(right) {
  fit <- glm(as.formula(paste("y ~", right)), poisson, table[rep(1:n, weights), ], control = control)
  # R cuts a new table into intervals of its own, and then fails.
  list(params = coef(fit), new = tryCatch(suppressWarnings(predict(fit, new)), error = function(e) NA), levels = c("", unlist(fit$xlevels)))
})
fit <- glm(cbind(s, 6 - s) ~ x, binomial, table, control = control)
weighted <- update(fit, weights = w)
trials <- list(params = coef(fit), aic = AIC(fit), residuals = residuals(fit), weighted = sqrt(diag(vcov(weighted))))
# With so few clusters the two-way covariance is not positive definite.
two_way <- vcovCL(glm(counts ~ X, poisson, control = control), data.frame(clusters, weights))
stopifnot(min(eigen(two_way)$values) < 0)

# Terms. R's drop1 estimates a dispersion otherwise than its anova does, so its scaled deviances are kept.
table$g <- letters[1 + seq_len(n) %% 3]
table$a <- amounts
by_terms <- function(formula, family) {
  fit <- glm(formula, family, table, weights = k, control = control)
  known <- fit$family$family %in% c("binomial", "poisson")
  dropped <- drop1(fit, test = "Chisq")
  added <- anova(fit, test = if (known) "Chisq" else "F")
  list(
    formula = deparse(formula), drop1 = c(list(names = rownames(dropped)), setNames(dropped, c("df", "deviance", "aic", "scaled", "pvalue"))),
    anova = list(names = rownames(added), df = added$Df, deviance = added$`Resid. Dev`, pvalue = added[[ncol(added)]]),
    profile = suppressMessages(confint(profile(fit, del = 0.05, maxsteps = 200)))
  )
}
library(MASS)
term_tests <- list(
  poisson = by_terms(y ~ bs(x, df = 4) + g * z + offset(log(w)), poisson),
  gamma = by_terms(a ~ g + x + g:z, Gamma("log")),
  probit = by_terms(I(s > 3) ~ 0 + x + z, binomial("probit"))
)

# A random intercept and a penalised factor, whose strengths REML chooses. Each is over the total weight, as alpha is.
set.seed(2)
panel <- data.frame(x = round(rnorm(240), 3), subject = rep(1:30, 8), band = sample(rep(1:12, 20)), w = sample(1:3, 240, TRUE))
level <- 0.3 * panel$x + rnorm(30, 0, 0.6)[panel$subject] + sin(panel$band / 2)
chance <- plogis(level)
panel <- cbind(panel,
  real = round(level + rnorm(240), 3), count = rnbinom(240, 3, mu = exp(level + 1)), event = rbinom(240, 1, chance),
  amount = round(rgamma(240, 3, 3 / exp(level)), 3), total = round(mgcv::rTweedie(exp(level), 1.5, 1.5), 3),
  share = round(0.001 + 0.998 * rbeta(240, 6 * chance, 6 * (1 - chance)), 4), rating = findInterval(level + rlogis(240), c(-1, 0, 1.5))
)
G <- model.matrix(~ factor(subject) - 1, panel)
B <- model.matrix(~ factor(band), panel)[, -1]
smooth <- function(y, family, w = rep(1, 240), x = panel$x) {
  strengths <- list(G = list(diag(30)), B = list(crossprod(diff(diag(12), differences = 2))[-1, -1]))
  fit <- mgcv::gam(y ~ x + G + B, family, weights = w, paraPen = strengths, method = "REML",
    control = mgcv::gam.control(epsilon = 1e-11, newton = list(conv.tol = 1e-8), scale.est = "pearson"))
  list(alphas = unname(fit$sp) / sum(w), coef = coef(fit)[[2]], se = sqrt(fit$Vp[2, 2]), edf = sum(fit$edf), deviance = fit$deviance)
}
library(mgcv)
reml <- with(panel, list(
  gaussian = smooth(real, gaussian(), w), probit = smooth(event, binomial("probit")), poisson = smooth(count, poisson()),
  quasipoisson = smooth(count, quasipoisson()), gamma = smooth(amount, Gamma("log"), w), tweedie = smooth(total, Tweedie(1.5)),
  negative_binomial = smooth(count, nb()), beta = smooth(share, betar()), ordinal = smooth(rating + 1, ocat(R = 4))
))
power <- with(panel, gam(total ~ x + G, tw(), paraPen = list(G = list(diag(30))), method = "REML",
  control = gam.control(epsilon = 1e-11, newton = list(conv.tol = 1e-8))))
reml$power <- list(alpha = unname(power$sp) / 240, power = power$family$getTheta(TRUE), coef = coef(power)[[2]])
ordinal <- lapply(c(logit = "logistic", probit = "probit", cloglog = "cloglog"), function(method) {
  fit <- MASS::polr(factor(rating) ~ x + band, panel, w, method = method, Hess = TRUE, control = list(reltol = 1e-15))
  list(params = unname(c(coef(fit), fit$zeta)), se = unname(sqrt(diag(vcov(fit)))), aic = AIC(fit), predict = unname(fitted(fit)[1:3, ]))
})

json <- function(x) {
  if (is.list(x)) return(paste0("{", paste0('"', names(x), '": ', sapply(x, json), collapse = ",\n"), "}"))
  if (is.matrix(x)) return(paste0("[", toString(apply(x, 1, json)), "]"))
  items <- if (is.character(x)) paste0('"', x, '"') else ifelse(is.na(x), "NaN", sprintf("%.15g", x))
  if (length(x) > 1) paste0("[", toString(items), "]") else items
}
inputs <- list(version = R.version.string, X = X, weights = weights, offset = offset, clusters = clusters, extra = extra)
writeLines(json(c(inputs, list(
  models = lapply(models, describe), table = table, new = new, formulas = formulas, trials = trials, two_way = two_way,
  terms = term_tests, panel = as.list(panel), reml = reml, ordinal = ordinal
))), "r.json")
