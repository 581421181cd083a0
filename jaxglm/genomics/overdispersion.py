"""`estimate_overdispersion`: the negative binomial's, for many genes that lend each other strength."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxglm.backend import Array
from jaxglm.backend.block_sizes import footprint
from jaxglm.backend.model_chunks import chunk_size
from jaxglm.backend.programs import FITS
from jaxglm.backend.progress import Progress, showing
from jaxglm.backend.row_blocks import map_blocks
from jaxglm.basics import Status, first_of, has_interior_optimum, warn
from jaxglm.batch.axes import Batch, merge
from jaxglm.batch.runner import BatchRunner, OutputSelector, through_program
from jaxglm.families import NegativeBinomial
from jaxglm.fitting.request import Metadata, Options, Request, read_call
from jaxglm.genomics.cox_reid import adjusted_likelihoods
from jaxglm.genomics.empirical_bayes import interpolate, shrink
from jaxglm.genomics.quasi_dispersions import moderate
from jaxglm.inference.record import Spec
from jaxglm.objective import pose

#: The logarithms of the overdispersions at which each gene's likelihood is found.
GRID = np.linspace(np.log(1e-5), np.log(1e2), 21)
#: The overdispersion of the first fit, which finds the genes that have no finite estimates.
PILOT = 0.05
#: A deviance below this is none. A count of zero with so small a mean has run off under separation.
EXACT_FIT = 1e-6


class Overdispersion(NamedTuple):
    """What `estimate_overdispersion` found. Each is an a in the variance μ + aμ², from 1e-5 to 100.

    Attributes:
        common: The one value that suits all genes best.
        trend: For each gene, (B,), the value that suits the genes of its abundance.
        shrunken: Its own estimate drawn towards the trend, (B,).
        own: Its own estimate, (B,), or NaN if it has none.
        abundance: Its mean count, (B,).
        prior_sd: The standard deviation of the genes' true log a about the trend. The less it is, the more they shrink.
        family: The one to fit and test with: a `NegativeBinomial` at the trend, whose `dispersion` is each gene's
            scatter about that, with its degrees of freedom. Tests then use t and F. It is `None` in an estimate that
            was saved without it.
    """

    common: Any
    trend: Any
    shrunken: Any
    own: Any
    abundance: Any
    prior_sd: Any
    family: Any = None

    def __repr__(self) -> str:
        return f"Overdispersion({len(self.trend):,} genes, common={self.common:.4g}, prior_sd={self.prior_sd:.3g})"


# Saved under its public name, so that moving it breaks no pickle.
Overdispersion.__module__ = "jaxglm"


def estimate_overdispersion(
    X: Any, Y: Any, *, offset: Any = None, weights: Any = None, intercept: bool = True, progress: bool | None = None
) -> Overdispersion:
    """Estimate the negative binomial's overdispersion for many genes with few samples each. It runs eagerly.

    Each gene's Cox–Reid adjusted likelihood allows for its fitted coefficients (McCarthy, Chen and Smyth 2012), and
    the estimates are shrunk towards a trend, by as much as their scatter calls for. A gene that is zero in a whole
    group is judged by its other samples. One that is all zero or invalid gets the trend, and has no say in it.

    Args:
        X: The design, as for `fit_many`. Use the largest model that is to be tested.
        Y: The counts, (genes, samples). They may be a sparse matrix.
        offset: Such as the logarithms of `size_factors`: (samples,), or shaped like Y. So are `weights`.

    Examples:
        >>> import numpy as np, jaxglm
        >>> counts = jaxglm.NegativeBinomial(0.2).sample(0, np.full((2000, 6), 5.0))
        >>> estimate = jaxglm.estimate_overdispersion([0, 0, 0, 1, 1, 1], counts)
        >>> float(estimate.common.round(1))
        0.2
    """
    if isinstance(X, str):
        raise ValueError("X must be an array or a table, in which text columns are factors, and not a formula.")
    if np.ndim(Y) != 2:
        raise ValueError(f"Y must have a row for each gene and a column for each sample, not the shape {np.shape(Y)}.")
    # It has the form of the family that is returned, so that the user's fit of this design reuses the program.
    ones = np.ones(np.shape(Y)[0])
    family = NegativeBinomial(PILOT * ones, dispersion=ones, dispersion_df=ones)
    request, spec, _ = read_call(X, Y, family, Options(weights, offset=offset, intercept=intercept))
    batch, mode = Batch.of(request, spec)
    if mode.traced:
        raise ValueError("estimate_overdispersion runs eagerly. Call it outside jit, and pass its estimates in.")
    with mode.scope(), showing(Progress(2 * batch.size, "model", progress)) as bar:
        runner = BatchRunner(batch.size, spec, mode, OutputSelector(None, Metadata()))
        runner.fit(batch, np.arange(batch.size), bar)
        pilot = jax.device_get(runner.output)
        usable = np.flatnonzero(has_interior_optimum(pilot.status) & (pilot.df_resid > 0) & (pilot._checksum[:, 1] > 0))
        values, deviances = np.full((2, batch.size, len(GRID)), np.nan)
        df, abundance = np.zeros(batch.size), np.array(pilot._checksum[:, 1], float)
        bar.update(batch.size - len(usable))
        # The root has no column for a coefficient that is aliased, or that is pinned under separation.
        free = pilot._information_root[:, :, 0].any(1)
        own = batch.fetched().own | {("start",): pilot.params[..., None], ("free",): free}

        def likelihoods(*arguments: Any) -> Any:
            return jax.device_get(_likelihoods(*arguments, spec=spec))

        compiled, size = mode if mode.compiled else mode.compiled_for(), batch.chunk_size(spec)
        with compiled.scope():
            for genes, found in through_program(likelihoods, replace(batch, own=own), compiled, usable, size):
                values[genes], deviances[genes], df[genes] = (part[: len(genes)] for part in found)
                bar.update(len(genes))
    if (invalid := np.flatnonzero(pilot.status == Status.INVALID_INPUT)).size:
        abundance[invalid] = np.nan
        if len(invalid) == batch.size:
            raise ValueError("Every gene's data are invalid. Fit one with jaxglm.fit to learn the cause.")
        warn(f"The data are invalid in {first_of(invalid)} of Y, which get the common overdispersion.")
    values[df <= 0] = np.nan
    if not np.isfinite(values).all(1).any():
        raise ValueError("No gene has finite estimates and samples to spare, so nothing shows the overdispersion.")
    with np.errstate(divide="ignore"):
        found = shrink(GRID, values, np.log(abundance))
        family = _quasi_family(found.trend, np.where(np.isnan(values), np.nan, deviances), df, abundance)
    estimates = (np.exp(x) for x in (found.common, found.trend, found.shrunken, found.own))
    estimate = Overdispersion._make((*estimates, abundance, found.spread, family))
    return estimate if mode.numpy else jax.device_put(estimate)


def _quasi_family(trend: np.ndarray, deviances: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> NegativeBinomial:
    """The family at the trend, given as log a, with the dispersion that each gene's deviance there shows."""
    deviance = np.exp(interpolate(GRID, np.log(np.maximum(deviances, EXACT_FIT)), trend))
    dispersion, total_df = moderate(deviance, df, np.log(abundance))
    # Counts vary at least as a Poisson's do.
    dispersion = np.fmax(dispersion, 1 / (1 + np.exp(trend) * abundance))
    return NegativeBinomial(np.exp(trend), dispersion=dispersion, dispersion_df=total_df)


@FITS.add
def _likelihoods(shared: Request, own: Any, count: Array, *, spec: Spec) -> tuple[Array, Array, Array]:
    """Each gene's adjusted likelihoods and deviances along the grid, and its residual degrees of freedom."""

    def one(own: Any) -> tuple[Array, Array, Array]:
        own = dict(own)
        start, free = own.pop(("start",)), own.pop(("free",))
        request = merge(shared, own).arranged(spec)
        problem = pose(request.data, request.family, None, spec.intercept)
        grid = jax.numpy.asarray(np.exp(GRID), start.dtype)
        objective = problem.objective
        theta = objective.scaling.from_params(start)
        means = objective.family.row_mean(objective.predictor(theta))
        left = objective.rows.live & (means + objective.rows.y > EXACT_FIT)
        return *adjusted_likelihoods(problem, theta, free, grid), left.sum() - free.sum()

    sizes = merge(shared, {path: own[path] for path in own if len(path) > 1}).sizes(spec)
    return map_blocks(jax.vmap(one), own, chunk_size(footprint(*sizes), own), count)
