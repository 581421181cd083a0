"""Pictures of a fit, with matplotlib (the `plot` extra). Each function returns its figure."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxglm.basics.optional import extra
from jaxglm.fitting.cross_validation import CrossValidation
from jaxglm.genomics.overdispersion import Overdispersion
from jaxglm.inference import Contrast, cooks_distance, leverage, residuals
from jaxglm.results.result import FitResult
from jaxglm.results.summary import notes, terms
from jaxglm.terms import effects

with extra("plot"):
    import matplotlib.pyplot as plt

#: The most influential rows get their numbers beside them.
LABELLED_ROWS = 3
NAMED_LINES, NAMED_LEVELS = 10, 30
#: A trend is drawn through the means of at most this many groups of rows, of at least so many rows each.
TREND_GROUPS, TREND_ROWS = 20, 15


def _one_model(result: FitResult) -> FitResult:
    if result.batch_shape:
        raise ValueError("This plots one model. Select it from the batch, as result[i].")
    return jax.device_get(result)


def _axes(ax: Any, height: float = 4) -> Any:
    return plt.subplots(figsize=(6.5, height), layout="constrained")[1] if ax is None else ax


def _without_intercept(result: FitResult) -> tuple[list[str], np.ndarray]:
    labels, places = terms(result)
    kept = places >= result._spec.intercept * np.prod(result.family.eta_shape)
    return [label for label, keep in zip(labels, kept) if keep], places[kept]


def _trend(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    groups = np.array_split(np.argsort(x), max(1, min(TREND_GROUPS, len(x) // TREND_ROWS)))
    ax.plot([x[rows].mean() for rows in groups], [y[rows].mean() for rows in groups], color="C3")


def diagnostics(
    result: FitResult,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    unseen: str = "raise",
    extrapolate: str = "raise",
) -> Any:
    """R's four panels: residuals against η, a normal quantile plot, scale against η, and residuals against leverage.

    The red lines join the means of groups of rows. Absent rows, and those that run off under separation, are left out.
    """
    result, rows = _one_model(result), {"weights": weights, "freq_weights": freq_weights, "offset": offset}
    rows |= {"unseen": unseen, "extrapolate": extrapolate}
    influence, hat = (np.asarray(function(result, X, y, **rows)) for function in (cooks_distance, leverage))
    pearson, signed = (np.asarray(residuals(result, X, y, kind=kind, **rows)) for kind in ("pearson", "deviance"))
    pearson = signed if pearson.ndim > 1 or np.isnan(pearson).all() else pearson
    rule = "nan" if unseen == "raise" else unseen  # an absent row may be unseen
    eta = np.asarray(result.predict(X, offset=offset, kind="linear", unseen=rule, extrapolate=extrapolate))
    run_off = result.diverging.any() & (np.abs(signed) < 1e-3) & (np.abs(eta) > 10)
    shown = np.flatnonzero((hat > 0) & np.isfinite(influence) & ~run_off)
    if not shown.size:
        raise ValueError("No row has a residual to show: the model fits them all exactly.")
    influence, hat, pearson, signed, eta = (values[shown] for values in (influence, hat, pearson, signed, eta))
    scale = np.sqrt(result.dispersion * (1 - np.minimum(hat, 0.999)))
    quantiles = ndtri((np.argsort(np.argsort(signed / scale)) + 0.5) / len(shown))
    panels = [
        ("Residuals", eta, "linear predictor", pearson, "Pearson residual"),
        ("Normal quantiles", quantiles, "theoretical quantile", signed / scale, "standardised deviance residual"),
        ("Scale", eta, "linear predictor", np.sqrt(np.abs(pearson / scale)), "√|standardised Pearson residual|"),
        ("Influence", hat, "leverage", pearson / scale, "standardised Pearson residual"),
    ]
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    for ax, (title, horizontal, xlabel, vertical, ylabel) in zip(axes.flat, panels):
        opacity = np.clip(30 / len(shown) ** 0.5, 0.1, 0.8)
        ax.plot(horizontal, vertical, ".", markersize=4, alpha=opacity, rasterized=True)
        ax.margins(0.08)
        ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
        if horizontal is eta:
            _trend(ax, eta, vertical)
        for i in np.argsort(influence)[-LABELLED_ROWS:]:
            ax.annotate(str(shown[i]), (horizontal[i], vertical[i]), (3, 3), textcoords="offset points", fontsize=8)
    axes[0, 1].axline((0, 0), slope=1, color="grey", linewidth=0.8)
    for ax in axes[0, 0], axes[1, 1]:
        ax.axhline(0, color="grey", linewidth=0.8)
    return figure


def coefficients(result: FitResult, *, level: float = 0.95, intercept: bool = False, ax: Any = None) -> Any:
    """Each estimate with its interval, if the fit has a covariance. Aliased and diverging terms are only named."""
    result = _one_model(result)
    labels, places = terms(result) if intercept else _without_intercept(result)
    remarks = notes(result).ravel()[places]
    estimates = np.where(np.isin(remarks, ["", "at bound"]), result.params.ravel()[places], np.nan)
    heights = np.arange(len(places))
    ax = _axes(ax, 1 + 0.28 * max(len(places), 3))
    ax.axvline(0, color="grey", linewidth=0.8)
    if result._spec.cov is not None:
        ax.hlines(heights, *result.conf_int(level).reshape(-1, 2)[places].T)
    ax.plot(estimates, heights, "o", markersize=5)
    noted = [f"{label} ({note})" if note else label for label, note in zip(labels, remarks)]
    ax.set_yticks(heights, noted, parse_math=False)
    interval = f" with {100 * level:g}% interval" * bool(result._spec.cov)
    ax.set(ylim=(len(places) - 0.5, -0.5), xlabel="estimate" + interval)
    return ax.figure


def effect(
    result: FitResult | Contrast,
    X: Any = None,
    variable: Any = None,
    at: Any = None,
    *,
    exponentiate: bool = False,
    level: float = 0.95,
    ax: Any = None,
    **options: Any,
) -> Any:
    """The curve of `jaxglm.effect` with its band, or for a factor each level with its interval.

    It takes that function's arguments, or the contrast that it returned. `exponentiate` gives rate or odds ratios.
    """
    curve = result if isinstance(result, Contrast) else effects.effect(_one_model(result), X, variable, at, **options)
    curve, values, ax = jax.device_get(curve), curve.labels.values, _axes(ax)
    if values is None or curve.estimate.ndim != 1:
        raise ValueError("This plots the effect of a variable in one model.")
    # A vector η has a curve for each class.
    width = len(values) if len(set(values)) == 1 else next(i for i, value in enumerate(values) if value != values[0])
    values, transform = values[::width], np.exp if exponentiate else np.asarray
    numeric = not any(isinstance(value, str | bool) for value in values)
    x = np.array(values, float) if numeric else _level_places(values)
    order = np.argsort(x)
    lines = transform(np.c_[curve.estimate, curve.conf_int(level)]).reshape(len(x), width, 3)[order]
    ax.axhline(transform(0), color="grey", linewidth=0.8)
    for k, (estimate, lower, upper) in enumerate(lines.transpose(1, 2, 0)):
        style = {"color": f"C{k}", "label": curve.names[k].partition(": ")[0].replace("$", r"\$")}
        if numeric:
            ax.plot(x[order], estimate, **style)
            ax.fill_between(x[order], lower, upper, color=f"C{k}", alpha=0.25, linewidth=0)
        else:
            ax.plot(x[order] + k / (2 * width), estimate, "o", markersize=5, **style)
            ax.vlines(x[order] + k / (2 * width), lower, upper, color=f"C{k}")
    if not numeric:
        shown = order[:: -(-len(order) // NAMED_LEVELS)]
        labels = [str(values[i]) for i in shown]
        crowded = len(labels) * (1 + max(map(len, labels))) > 50
        ax.set_xticks(x[shown], labels, parse_math=False, rotation=90 * crowded)
    if width > 1:
        ax.legend()
    reference = f"{values[0]:.6g}" if numeric else values[0]
    ax.set_xlabel(curve.labels.variable, parse_math=False)
    measure = "ratio to" if exponentiate else "change in η from"
    ax.set_ylabel(f"{measure} {curve.labels.variable} = {reference}", parse_math=False)
    return ax.figure


def _level_places(levels: Any) -> np.ndarray:
    """Levels stand in their order, but for numbers the reference goes back to its own place."""
    try:
        return np.argsort(np.argsort(np.array(levels, float)))
    except ValueError:
        return np.arange(len(levels))


def path(result: FitResult, *, ax: Any = None) -> Any:
    """Each coefficient against the strength, from `fit_path`. The largest few are named."""
    if result.alphas is None or len(result.batch_shape) != 1:
        raise ValueError("This plots the result of fit_path, or the `path` of fit_cv's.")
    result, ax = jax.device_get(result), _axes(ax)
    labels, places = _without_intercept(result)
    order = np.argsort(result.alphas)
    values = result.params.reshape(len(order), -1)[order][:, places]
    largest = [j for j in np.argsort(-np.abs(values).max(0)) if values[:, j].any()]
    for rank, j in enumerate(largest):
        grey = {"color": "0.75", "linewidth": 0.6, "zorder": 1}
        style = {"label": labels[j].replace("$", r"\$")} if rank < NAMED_LINES else grey
        ax.plot(result.alphas[order], values[:, j], **style)
    ax.axhline(0, color="grey", linewidth=0.8)
    ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")
    if largest:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax.figure


def cross_validation(result: CrossValidation, *, ax: Any = None) -> Any:
    """The held-out deviance against the strength, with a band of one standard error and the two chosen strengths."""
    result, ax = jax.device_get(result), _axes(ax)
    order = np.argsort(result.alphas)
    alphas, mean, se = result.alphas[order], result.mean_deviance[order], result.se_deviance[order]
    ax.plot(alphas, mean)
    ax.fill_between(alphas, mean - se, mean + se, alpha=0.25, linewidth=0)
    for name, style in ("alpha_min", "--"), ("alpha_1se", ":"):
        alpha = getattr(result, name)
        ax.axvline(alpha, color="black", linestyle=style, linewidth=1, label=f"{name} = {alpha:.3g}")
    ax.set(xscale="log", xlabel="alpha", ylabel="mean held-out deviance")
    ax.legend()
    return ax.figure


def overdispersion(estimate: Overdispersion, *, ax: Any = None) -> Any:
    """Each gene's own and shrunken overdispersion against its abundance, with the trend and the common value.

    Own estimates far below the rest, many of which are zero, are drawn along the bottom.
    """
    estimate, ax = jax.device_get(estimate), _axes(ax)
    shown = np.flatnonzero(estimate.abundance > 0)
    shown = shown[np.argsort(estimate.abundance[shown])]
    x, floor = estimate.abundance[shown], estimate.shrunken[shown].min() / 10
    style = {"markersize": 3, "markeredgewidth": 0, "alpha": np.clip(50 / len(x) ** 0.5, 0.3, 0.9), "rasterized": True}
    ax.plot(x, np.maximum(estimate.own[shown], floor), "o", color="0.65", label="own", **style)
    ax.plot(x, estimate.shrunken[shown], "o", color="C0", label="shrunken", **style)
    ax.plot(x, estimate.trend[shown], color="C3", label="trend")
    ax.axhline(estimate.common, color="black", linestyle=":", linewidth=1, label=f"common = {estimate.common:.3g}")
    ax.set(xscale="log", yscale="log", xlabel="mean count", ylabel="overdispersion")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=2)
    return ax.figure
