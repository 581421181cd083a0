"""The tests of a model's terms, as a table."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxglm.backend import xp
from jaxglm.basics import Node
from jaxglm.basics.dataframes import as_frame
from jaxglm.data.labels import model_column, take_models
from jaxglm.inference.record import FitRecord
from jaxglm.inference.tests import Test, wald_df
from jaxglm.results.summary import Summary, pvalue_text


class Models(NamedTuple):
    """Those that the tests compare, in the order of the table's rows."""

    df_resid: Any
    deviance: Any
    aic: Any

    @classmethod
    def of(cls, result: FitRecord, sound: Any) -> "Models":
        return cls(result.df_resid, xp.where(sound, result.deviance, xp.nan), xp.where(sound, result.aic, xp.nan))


class TermTests(Node):
    """What `drop1` and `anova` found. It prints as R's tables do. For a batch, each array has the models first.

    Attributes:
        names: The terms' labels.
        cov: The fit's robust covariance, with which the tests are Wald's. It is `None` for likelihood-ratio tests.
        statistic: For each, χ² on `df`, or F where a dispersion was estimated or the rows were clustered. It is NaN for
            a term that adds nothing.
        df: The parameters that it adds.
        pvalue: The upper tail.
        log_pvalue: Its natural logarithm.
        deviance: That of the model without the term, or from `anova`, of the model that ends with it.
        aic: Likewise, and so is `df_resid`.
    """

    _static = ("names", "sequential", "uses_f", "_model_labels")
    cov: str | None = None

    def __init__(self, result: FitRecord, names: tuple[str, ...], test: Test, models: Models, sequential: bool) -> None:
        self.names, self.sequential, self.uses_f = names, sequential, wald_df(result) is not None
        self.cov = result._spec.cov if result._spec.robust else None
        self.backend, self._model_labels = result._backend, result._model_labels
        self.statistic, self.df, self.pvalue, self.log_pvalue = test
        self.df_resid, self.deviance, self.aic = (values[..., 1:] for values in models)
        #: The same three of the table's first row: the full model, or for `anova` the null one.
        self.first = tuple(values[..., :1] for values in models)

    def __getitem__(self, index: Any) -> Self:
        if self.df.ndim == 1:
            raise TypeError("Only the tests of a batch can be indexed. For one term, see names or to_frame().")
        return take_models(self, index)

    def _columns(self) -> dict[str, np.ndarray]:
        """Each (models, 1 + terms)."""
        own, blank = jax.device_get(self), np.full(self.first[0].shape, np.nan)
        firsts = dict(zip(Models._fields, own.first))
        titles = "df", "df_resid", "deviance", "aic", "statistic", "pvalue", "log_pvalue"
        columns = {title: np.concatenate([firsts.get(title, blank), getattr(own, title)], -1) for title in titles}
        return {title: values.reshape(-1, 1 + len(self.names)) for title, values in columns.items()}

    @property
    def _labels(self) -> list[str]:
        return ["NULL" if self.sequential else "<none>", *self.names]

    def to_frame(self, *, backend: str | None = None) -> Any:
        """The table as a dataframe. As in R, its first row is the full model, or for `anova` the null one."""
        numbers = self._columns()
        count = len(numbers.pop("log_pvalue"))
        columns = {"model": model_column(self._model_labels, count, len(self._labels))} if self.df.ndim > 1 else {}
        columns |= {"term": np.tile(self._labels, count)} | {title: x.ravel() for title, x in numbers.items()}
        return as_frame(columns, backend, self.backend)

    def _summary(self) -> Summary:
        heading = "Terms added sequentially (first to last)" if self.sequential else "Single term deletions"
        heading += f": Wald tests with the {self.cov} covariance" if self.cov else ""
        own, shown = self._columns(), dict[str, Any]()
        if self.df.ndim > 1:
            pvalues = own["pvalue"][:, 1:]
            counts = [[f"{count:,}" for count in marks.sum(0)] for marks in (~np.isnan(pvalues), pvalues < 0.05)]
            table = [["", "models", "P < 0.05", ""], *([*row, ""] for row in zip(self.names, *counts))]
            return Summary([heading, f"{len(pvalues):,} models"], table, [])
        df, df_resid, deviance, aic, statistic, _, log_pvalue = (values[0] for values in own.values())
        shown["Df"], shown["Deviance"] = _texts(df), _texts(deviance, 7)
        if self.sequential:
            shown["Deviance"] = _texts(-np.diff(deviance, prepend=np.nan), 5)
            shown["Resid. Df"], shown["Resid. Dev"] = _texts(df_resid), _texts(deviance, 7)
        title = "F" if self.uses_f else "Chisq" if self.cov else "LRT"
        shown["AIC"], shown[title] = _texts(aic, 7), _texts(statistic, 5)
        shown["Pr(>F)" if self.uses_f else "Pr(>Chi)"] = list(map(pvalue_text, log_pvalue))
        return Summary([heading], [["", *shown, ""], *([*row, ""] for row in zip(self._labels, *shown.values()))], [])

    def __repr__(self) -> str:
        concrete = isinstance(self.df, np.ndarray | jax.Array) and not isinstance(self.df, jax.core.Tracer)
        return repr(self._summary()) if concrete else f"TermTests({', '.join(self.names)})"

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def _texts(values: np.ndarray, digits: int | None = None) -> list[str]:
    """The largest gets so many digits, and the others as many decimals, as in R."""
    largest, style = np.abs(values[np.isfinite(values)]).max(initial=0), f".{digits or 10}g"
    if digits and 1e-2 < largest < 1e12:
        style = f".{max(digits - 1 - int(np.floor(np.log10(largest))), 1)}f"
    return ["" if np.isnan(value) else format(value, style) for value in values]


# Saved under its public name, so that moving it breaks no pickle.
TermTests.__module__ = "jaxglm"
