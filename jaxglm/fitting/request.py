"""The arguments of a fit, read and checked. Every way to fit starts here."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxglm.basics.mode import Mode
from jaxglm.basics.naming import by_name, keys_of
from jaxglm.basics.placement import beside
from jaxglm.basics.pytree import Setting
from jaxglm.basics.reading import as_array, check_choice
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import Encoding, class_names, column_names
from jaxglm.data.labels import Crossed, match_models, split_clusters
from jaxglm.families import Family
from jaxglm.inference.estimates import Spec
from jaxglm.inference.sandwich import KINDS
from jaxglm.optimum.effort import MAX_PARAMETERS
from jaxglm.penalties import Firth, Penalty
from jaxglm.solvers import Newton, Solver

DEFAULT_SOLVER = Newton()


class Request(NamedTuple):
    data: Data
    family: Family
    penalty: Penalty | None
    solver: Solver
    start: Any

    def spec(self, intercept: bool, cov: str | None, drop_missing: bool) -> Spec:
        """What the result will say of how it was fitted."""
        check_choice("cov", cov, ("auto", *KINDS, None))
        firth = isinstance(self.penalty, Firth)
        if firth and not self.family.suits_firth:
            raise ValueError(f"Firth() is for logistic and log-link Poisson models, not {self.family!r}. Try Ridge().")
        if self.selects:
            if cov not in ("auto", None):
                raise ValueError("Wald errors do not hold after a lasso, which chose the columns. Leave cov out.")
            if not self.solver.second_order:
                raise ValueError(
                    "An ℓ₁ penalty is fitted by proximal Newton steps. Leave solver out, or pass Newton()."
                )
            if self.family.unknown:
                raise ValueError(f"Under an ℓ₁ penalty the {self.family.unknown} can't be estimated. Give it a value.")
        if cov == "auto":
            cov = "model" if self.penalty is None or firth else None
        if (cov == "cluster") != (self.data.clusters is not None):
            raise ValueError('cov="cluster" and clusters= go together: pass both or neither.')
        given = tuple(name for name in ("weights", "freq_weights", "offset") if getattr(self.data, name) is not None)
        penalty, estimates = None if self.penalty is None else self.penalty.kind, self.family.unknown is not None
        two_starts = self.family.has_local_optima and not (self.solver.textbook or self.selects or estimates)
        two_way = isinstance(self.data.clusters, Crossed)
        return Spec(bool(intercept), cov, given, penalty, estimates, drop_missing, two_way, bool(two_starts))

    def bound(self, spec: Spec, y_shape: tuple[int, ...]) -> tuple["Request", Mode]:
        """The request with users' functions ready for rows whose y has this shape, and the mode in which it runs."""
        request, mode = Mode.after(partial(self._bound_for, spec, y_shape), self, self.data.X)
        return request, mode.for_fit(*request.work(spec))

    def work(self, spec: Spec, models: int = 1) -> tuple[int, int]:
        """The multiplications in a Hessian for each of so many models, and the numbers in one design."""
        rows, columns, width = self.sizes(spec)
        return models * rows * (min(rows, columns) * width) ** 2 * self.data.X.costly_gram, rows * columns

    def _bound_for(self, spec: Spec, y_shape: tuple[int, ...], mode: Mode) -> "Request":
        request = self._replace(family=bind(self.family, y_shape, mode))
        _, columns, width = request.sizes(spec)
        if columns == 0:
            raise ValueError("There is nothing to fit: X has no columns and intercept is False.")
        if columns * width > MAX_PARAMETERS and not self.selects:
            raise ValueError(
                f"This model has {columns * width:,} parameters, and a fit forms a matrix with a row and a column for "
                f"each, so the limit is {MAX_PARAMETERS:,}. penalty=Lasso() forms none. Is X transposed, or is "
                "an identifier among its columns?"
            )
        if spec.cov in ("HC2", "HC3") and request.family.eta_shape:
            raise ValueError(f'cov="{spec.cov}" needs one leverage for each row, which a vector η lacks. Use "HC1".')
        with mode.scope():
            return request._replace(solver=self.solver.bind(jax.ShapeDtypeStruct((columns, width), mode.dtype)))

    @property
    def selects(self) -> bool:
        return self.penalty is not None and self.penalty.selects

    def sizes(self, spec: Spec) -> tuple[int, int, int]:
        """One model's rows, and the shape of its θ. The family must be bound."""
        n, p = self.data.X.n_rows, self.data.X.n_columns
        return n, p + spec.intercept, math.prod(self.family.eta_shape) - (self.family.redundant and not self.selects)

    def cast(self, mode: Mode) -> "Request":
        return self._replace(data=self.data.cast(mode), start=mode.cast(self.start))

    def arranged(self, spec: Spec) -> "Request":
        """One model's request with every array in its proper shape, or an error that names the misfit."""
        data = self.data.arranged(self.family)
        if data.X.n_rows == 0:
            raise ValueError("X has no rows.")
        if spec.drop_missing:
            data = data.without(data.missing())
        for setting in self.settings:
            for name, count in setting.extra_axes().items():
                if count:
                    raise ValueError(
                        f"{name} of {type(setting).__name__} has too many axes. For a batch, use fit_many."
                    )
        start, shape = self.start, (data.X.n_columns + spec.intercept, *self.family.eta_shape)
        if start is not None and start.shape != shape:
            raise ValueError(f"start has shape {start.shape}, but params will have shape {shape}, any intercept first.")
        return self._replace(data=data, start=None if start is None else start.reshape(shape[0], -1))

    @property
    def settings(self) -> list[Setting]:
        return [setting for setting in (self.family, self.penalty, self.solver) if setting is not None]


def read_call(
    X: Any,
    y: Any,
    family: Family,
    penalty: Penalty | None,
    solver: Solver | None,
    start: Any,
    *,
    intercept: bool,
    cov: str | None,
    reference: Any,
    missing: str,
    **rows: Any,
) -> tuple[Request, Spec, Encoding | None]:
    """`fit`'s arguments. The encoding is kept apart, so that tables with other names share a compiled program."""
    solver = DEFAULT_SOLVER if solver is None else solver
    for name, value, kind, example in (
        ("family", family, Family, "Poisson()"),
        ("penalty", penalty, Penalty | None, "Ridge(0.1)"),
        ("solver", solver, Solver, "Newton()"),
    ):
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be an object such as jaxglm.{example}, not {value!r}.")
    if y is None:
        raise ValueError("y must hold a response for each row of X, not None.")
    check_choice("missing", missing, ("raise", "drop"))
    rows, encoding = {"y": y} | rows | {"clusters": split_clusters(rows["clusters"])}, None
    family, penalty, solver = match_models((family, penalty, solver), **rows)
    if is_table(X):
        from jaxglm.data.tables import learn

        X, rows, encoding = learn(X, rows, family, penalty, intercept, reference, missing == "drop")
    elif reference:
        raise ValueError("reference= names the levels of a table's columns, but X is not a table.")
    eta_shape = family.eta_shape or ()
    data = Data.read(X, class_names(encoding, eta_shape), **rows)
    if keys_of(start) is not None or getattr(penalty, "labels", None) is not None:
        names = column_names(encoding, data.X.n_columns)
        start = by_name(start, ("Intercept",) * bool(intercept) + names, "start", axis=-1 - len(eta_shape))
        penalty = penalty and penalty.by_position(names, {} if encoding is None else encoding.term_columns)
    request = Request(data, *beside(data, (family, penalty, solver, as_array(start, "start"))))
    return request, request.spec(intercept, cov, missing == "drop"), encoding
