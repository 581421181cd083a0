"""A result as a table, in text and HTML."""

import html
import math
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxglm.backend import by_row
from jaxglm.basics import Status, has_interior_optimum, has_optimum
from jaxglm.families.estimated import parameters_of
from jaxglm.inference import wald
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tests import wald_df
from jaxglm.results import messages


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, or leave it as the last line of a notebook's cell."""

    heading: list[str]
    table: list[list[str]]
    """With the column titles first. The first and last columns are text."""
    footing: list[str]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]).rstrip()
            for name, *numbers, note in self.table
        ]
        footing = [textwrap.fill(line, 100) for line in self.footing]
        return "\n\n".join("\n".join(part) for part in (self.heading, lines, footing) if part)

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            sides = ["left", *["right"] * (len(cells) - 2), "left"]
            tagged = (f'<{tag} style="text-align:{s}">{html.escape(c)}</{tag}>' for c, s in zip(cells, sides))
            return f"<tr>{''.join(tagged)}</tr>"

        heading, footing = (f"<p>{'<br>'.join(map(html.escape, lines))}</p>" for lines in (self.heading, self.footing))
        body = "".join(row(cells, "td") for cells in self.table[1:])
        return f"{heading}<table><thead>{row(self.table[0], 'th')}</thead><tbody>{body}</tbody></table>{footing}"


def estimated_classes(result: FitRecord) -> list[int]:
    """The columns of `params` but that of a reference class."""
    coding = result.family.coding.matrix
    return [k for k in range(math.prod(result.family.eta_shape)) if coding is None or coding[k].any()]


def undetermined(result: FitRecord) -> np.ndarray:
    return np.zeros_like(result.aliased) if result.undetermined is None else result.undetermined


def shown_params(result: FitRecord) -> np.ndarray:
    """`params` for a table, which must not put a number beside a comparison that the data don't make."""
    return np.where(undetermined(result), np.nan, result.params)


def notes(result: FitRecord) -> np.ndarray:
    """What is to be said of each parameter."""
    interior = by_row(has_interior_optimum(result.status), result.params)
    few = result._df_clusters is not None and np.isnan(result.se) & interior
    marks = {"aliased": result.aliased, "diverging": result.diverging, "undetermined": undetermined(result)}
    marks |= {"at bound": result.at_bound, "too few clusters": few}
    return np.select(list(marks.values()), list(marks), "")


def terms(result: FitRecord) -> tuple[list[str], np.ndarray]:
    """A label for each parameter that is estimated, class by class, and its place in the flattened `params`."""
    names, shape = result.names, result.family.eta_shape
    if not shape:
        return list(names), np.arange(len(names))
    classes = estimated_classes(result)
    labels = [f"{result.classes[k]}: {name}" for k in classes for name in names]
    return labels, np.array([j * shape[0] + k for k in classes for j in range(len(names))])


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.5g}"


def _statistic(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 1e5 else _number(value)


def pvalue_text(log_pvalue: float) -> str:
    if not -np.inf < log_pvalue < -700:
        return "" if np.isnan(log_pvalue) else f"{math.exp(log_pvalue):.3g}"
    return f"<1e{math.ceil(log_pvalue / math.log(10))}"


def _title(result: FitRecord) -> str:
    family, spec = result.family, result._spec
    parts = [type(family).__name__ + " model"]
    if hasattr(family, "link"):
        parts.append(f"{family.link.name} link")
    if not result.batch_shape:
        given = [x for x in ("power", "overdispersion", "precision") if hasattr(family, x)]
        parts += [f"{x} {_number(getattr(family, x))}" + " (estimated)" * (x in spec.estimated) for x in given]
    elif spec.estimated:
        parts.append(f"estimated {' and '.join(spec.estimated)}")
    if spec.penalty:
        parts.append(f"{spec.penalty} penalty" + " by REML" * spec.reml)
    if spec.constrained:
        parts.append("constrained")
    if spec.robust:
        parts.append(f"{'two-way ' * spec.two_way}{spec.cov} standard errors")
    return ", ".join(parts)


def tabulate(result: FitRecord, level: float) -> Summary:
    result = jax.device_get(result)
    return _of_batch(result, level) if result.batch_shape else _of_one(result, level)


def _parameters(result: FitRecord) -> tuple[Any, ...]:
    """The labels of the coefficients and of the numbers beside them; and their values, errors and notes, (B, lines)."""
    (labels, places), count = terms(result), np.size(result.status)
    errors = np.full_like(result.params, np.nan) if result._spec.cov is None else result.se
    whole = shown_params(result), errors, notes(result)
    columns = [x.reshape(count, result.params.size // count)[:, places] for x in whole]
    if not result._joint:
        return labels, *columns
    values = parameters_of(result.family, result._spec.estimated, result.batch_shape)
    marks = [result.family_aliased, result.family_diverging, result.family_at_bound]
    remarks = np.select(marks, ["aliased", "diverging", "at bound"], "")
    own = values, values * np.nan if result._spec.cov is None else result.family_se, remarks
    return [*labels, *result.family_names], *(np.c_[a, b.reshape(count, -1)] for a, b in zip(columns, own))


def _strengths(result: FitRecord) -> list[str]:
    """A line on those that REML chose, which in a batch are medians."""
    if not result._spec.reml:
        return []
    own = result.penalty if isinstance(result.penalty, dict) else {"all terms": result.penalty}
    listing = ", ".join(f"{np.median(part.alpha):.5g} for {key}" for key, part in own.items() if hasattr(part, "alpha"))
    return [f"{'Median strengths' if result.batch_shape else 'Strengths'}: {listing}"]


def _of_one(result: FitRecord, level: float) -> Summary:
    labels, *lines = _parameters(result)
    estimates, errors, remarks = (values[0] for values in lines)
    columns = {"estimate": map(_number, estimates)}
    if result._spec.cov is not None:
        df_resid = wald_df(result)
        letter, ends = "z" if df_resid is None else "t", wald.intervals(estimates, errors, df_resid, level)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates / errors
        columns |= {
            "std. error": map(_number, errors),
            letter: map(_statistic, statistics),
            f"P(>|{letter}|)": map(pvalue_text, wald.pvalues(estimates, errors, df_resid, log=True)),
            f"{50 * (1 - level):g}%": map(_number, ends[:, 0]),
            f"{50 * (1 + level):g}%": map(_number, ends[:, 1]),
        }
    table = [["", *columns, ""], *map(list, zip(labels, *columns.values(), map(str, remarks)))]

    how = "estimated" if result.family.estimates_dispersion else "fixed"
    if result.family.estimates_dispersion and result.ml_dispersion is not None and result.ml_dispersion > 0:
        how = f"Pearson's; {result.ml_dispersion:.5g} by maximum likelihood"
    elif result.family.dispersion_df is not None:
        how = f"given, on {result.family.dispersion_df:.3g} degrees of freedom"
    footing = [
        f"Deviance {result.deviance:.7g} on {round(float(result.df_resid), 2):,.10g} degrees of freedom; "
        f"null deviance {result.null_deviance:.7g}",
        f"Dispersion {result.dispersion:.5g} ({how})",
        *_strengths(result),
    ]
    if not np.isnan(result.log_likelihood):
        footing.append(f"Log-likelihood {result.log_likelihood:.7g}, AIC {result.aic:.7g}, BIC {result.bic:.7g}")
    status = f"{result.n_obs:,.10g} observations, {Status(int(result.status)).name} after {result.n_iter} steps"
    return Summary([_title(result), status], table, footing + list(filter(None, [messages.describe(result)])))


def _of_batch(result: FitRecord, level: float) -> Summary:
    """Each term's spread over the models, leaving out those in which it is aliased, diverging or not converged."""
    (labels, estimates, errors, remarks), count = _parameters(result), result.status.size
    counted = has_optimum(result.status).reshape(count, 1) & ~np.isin(remarks, ["aliased", "diverging", "undetermined"])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        spread = np.nanquantile(np.where(counted, estimates, np.nan), [0.05, 0.5, 0.95], axis=0)
        columns = {"models": [f"{n:,}" for n in counted.sum(0)]}
        columns |= {title: list(map(_number, values)) for title, values in zip(("5%", "median", "95%"), spread)}
        if result._spec.cov is not None:
            pvalues = wald.pvalues(estimates, errors, jax.tree.map(np.ravel, wald_df(result)), log=False)
            columns["median std. error"] = list(map(_number, np.nanmedian(np.where(counted, errors, np.nan), 0)))
            columns[f"P < {1 - level:.3g}"] = [f"{n:,}" for n in (counted & (pvalues < 1 - level)).sum(0)]
    table = [["", *columns, ""], *([*row, ""] for row in zip(labels, *columns.values()))]
    statuses = ", ".join(f"{n:,} {status.name}" for status, n in messages.tally(result.status).items())
    footing = _strengths(result) + messages.describe(result).splitlines()
    return Summary([_title(result), f"{count:,} models: {statuses}"], table, footing)
