"""The choice of a penalty's strength by cross-validation."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.algebra import Design
from jaxglm.backend import Array, dot, vmap, where_rows, xp
from jaxglm.backend.programs import USES
from jaxglm.backend.progress import Progress, showing
from jaxglm.basics import has_optimum, listed, warn
from jaxglm.data.arguments import Data, is_table
from jaxglm.data.labels import check_indexes
from jaxglm.data.validity import present_rows
from jaxglm.families import Family
from jaxglm.families.estimated import is_joint
from jaxglm.fitting.folds import split
from jaxglm.fitting.path import DEFAULT_PENALTY, Path
from jaxglm.fitting.request import Options, read_call, read_model
from jaxglm.inference.determined import apply_to_rows
from jaxglm.inference.predicting import linear_predictor
from jaxglm.penalties import Penalty
from jaxglm.results import messages
from jaxglm.results.result import FitResult
from jaxglm.solvers import Solver


class CrossValidation(NamedTuple):
    """What `fit_cv` found.

    Attributes:
        alphas: The strengths, (A,).
        mean_deviance: The held-out deviance per unit of weight, (A,). It is NaN where a fold's fit failed. Where
            numbers of the family are estimated, it is −2 log L.
        se_deviance: Its standard error over the folds, as in glmnet.
        alpha_min: The strength with the least mean deviance.
        alpha_1se: The largest strength within one standard error of that least deviance.
        best: The fit to all rows at `alpha_min`.
        path: The fits to all rows at every strength.
    """

    alphas: Any
    mean_deviance: Any
    se_deviance: Any
    alpha_min: Any
    alpha_1se: Any
    best: FitResult
    path: FitResult

    def __repr__(self) -> str:
        chosen = f"alpha_min={self.alpha_min:.4g}, alpha_1se={self.alpha_1se:.4g}"
        return f"CrossValidation({len(self.alphas)} strengths, {chosen})"


# Saved under its public name, so that moving it breaks no pickle.
CrossValidation.__module__ = "jaxglm"


def fit_cv(
    X: Any,
    y: Any,
    family: Family,
    *,
    penalty: Penalty | Mapping[Any, Penalty] = DEFAULT_PENALTY,
    alphas: Any = 100,
    folds: Any = 5,
    seed: int = 0,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    bounds: Any = None,
    monotone: Mapping[Any, str] | None = None,
    solver: Solver | None = None,
    start: Any = None,
    cov: str | None = "auto",
    clusters: Any = None,
    reference: dict[str, Any] | None = None,
    missing: str = "raise",
    progress: bool | None = None,
) -> CrossValidation:
    """Cross-validate a path. It runs eagerly.

    A fold is left out by giving its rows weight zero, so all folds share one X, and
    `standardize` sees only each fold's training rows.

    Args:
        folds: How many to draw at random, or for grouped or time-ordered data a label for each row, which may be
            named as a column of the table. Random folds share out the repeats of a row that has a frequency weight.
        seed: Seeds the random folds.

    The other arguments are those of `fit_path`.

    Warns:
        FitWarning: If the best strength is the first or last that was tried, or a fit did not converge.
    """
    options = Options.among(locals())
    check_indexes(X=y if isinstance(X, str) else X, folds=folds)
    X, y, options = read_model(X, y, options, {"folds": folds} if isinstance(folds, str) else {})
    if isinstance(folds, str):
        if not is_table(X):
            raise ValueError(f"folds={folds!r} would name a column, but X is not a table. Pass the labels.")
        folds = np.ma.masked_less(X.table.groups(folds)[1], 0)
    check_indexes(X=X, y=y, folds=folds, **options.rows)
    path = Path.read(*read_call(X, y, family, options), alphas)
    request, spec, _, mode = path.call
    if mode.traced:
        raise ValueError("fit_cv runs eagerly. Under a transformation, call fit_path with each fold's weights.")
    if spec.estimated and not is_joint(request.family, spec.estimated):
        raise ValueError(
            f"Deviances at different estimates of {listed(spec.estimated)} can't be compared. Give the family its "
            "numbers, or let REML choose the strength, as fit does with penalty=Ridge(Estimate())."
        )
    data = mode.inspect(lambda request: request.arranged(spec).data, request)
    present = np.asarray(mode.inspect(present_rows, data))
    counts = np.ones(len(present), mode.dtype) if data.freq_weights is None else np.asarray(data.freq_weights)
    weights = np.where(present, 1 if data.weights is None else np.asarray(data.weights), 0).astype(mode.dtype)
    n_folds, parts = split(folds, np.where(present, counts, 0), seed)

    def follow(alphas: Any, counts: np.ndarray) -> FitResult:
        call = path.call._replace(request=request._replace(data=data._replace(freq_weights=counts)))
        return jax.device_get(path._replace(call=call, alphas=alphas).follow())

    held_out, sizes = [], []
    with showing(Progress(path.count * (n_folds + 1), "fit", progress)):
        whole = follow(path.alphas, counts)
        for part in parts:
            fits = follow(mode.cast(whole.alphas), counts - part)._replace(_encoding=None)
            scores = np.asarray(mode.run(_score, fits, request.family, data, weights * part))
            # A mean outside its range scores infinity.
            held_out.append(np.where(has_optimum(fits.status), np.where(np.isnan(scores), np.inf, scores), np.nan))
            sizes.append(weights @ part)
    result, message = _choose(whole, np.array(held_out) / np.array(sizes)[:, None], np.array(sizes) / sum(sizes))
    warn(" ".join(filter(None, [message, messages.describe(result.best)])))
    return result if mode.numpy else jax.device_put(result)


@USES.add
def _score(fits: FitResult, family: Family, data: Data, weights: Array) -> Array:
    """Each fit's deviance on the rows with these weights, (A,), in one pass."""
    if fits._joint:
        # Each has numbers of its own, on which its deviance's constant would depend.
        return vmap(partial(_lack_of_fit, data, weights))(fits)
    first, coefficients = fits[0], xp.moveaxis(fits._centred_params, 0, 1)

    def of_block(_: None, block: Design, rows: tuple[Array, Array], weights: Array) -> Array:
        eta = apply_to_rows(first, block, coefficients.reshape(len(coefficients), -1))
        eta, (y, offset) = eta.reshape(-1, len(fits), *family.eta_shape), rows
        deviances = family.row_deviance(eta if offset is None else eta + offset[:, None], y[:, None])
        return dot(weights, where_rows(weights > 0, deviances, 0))

    return data.X.sum_blocks(of_block, None, (data.y, data.offset), weights, coefficients[0].size)


def _lack_of_fit(data: Data, weights: Array, fit: FitResult) -> Array:
    """−2 log L."""
    return 2 * dot(weights, where_rows(weights > 0, fit.family.full_loss(linear_predictor(fit, data), data.y), 0))


def _choose(whole: FitResult, means: np.ndarray, shares: np.ndarray) -> tuple[CrossValidation, str]:
    """From each fold's mean deviances (folds, A) and share of the weight. Also returns what the user should know."""
    alphas = whole.alphas
    with np.errstate(invalid="ignore"):
        mean = shares @ means
        se = np.sqrt(shares @ (means - mean) ** 2 / (len(shares) - 1))
    if not np.isfinite(mean).any():
        raise ValueError("No strength has a finite deviance in every fold. Look at fit_path's warnings on these data.")
    best, notes = int(np.nanargmin(mean)), []
    if len(alphas) > 1 and alphas[best] in (alphas.min(), alphas.max()):
        end, beyond = ("smallest", "smaller") if alphas[best] == alphas.min() else ("largest", "larger")
        notes.append(f"The best strength is the {end} on the grid, so a {beyond} one may be as good or better.")
    if failed := int(np.isnan(mean).sum()):
        notes.append(f"At {failed} strengths a fold's fit did not converge, so their mean deviance is NaN.")
    within = alphas[mean <= mean[best] + se[best]].max()
    return CrossValidation(alphas, mean, se, alphas[best], within, whole[best], whole), " ".join(notes)
