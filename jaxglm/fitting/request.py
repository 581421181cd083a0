"""The arguments of a fit, read and checked. Every way to fit starts here."""

import math
from typing import Any, NamedTuple

import jax

from jaxglm.basics.mode import Mode
from jaxglm.basics.pytree import Setting
from jaxglm.basics.reading import as_array, check_choice
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import Encoding
from jaxglm.families import Binomial, Family, Poisson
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
        if firth and not (isinstance(self.family, Binomial | Poisson) and self.family.canonical):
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
        penalty = None if self.penalty is None else type(self.penalty).__name__
        return Spec(bool(intercept), cov, given, penalty, self.family.unknown is not None, drop_missing)

    def bound(self, spec: Spec, y_shape: tuple[int, ...]) -> tuple["Request", Mode]:
        """The request with users' functions ready for rows whose y has this shape, and the mode in which it runs."""
        mode = Mode.of(self, self.data.X)
        family = bind(self.family, y_shape, mode)
        rows, columns, width = self._replace(family=family).sizes(spec)
        if columns == 0:
            raise ValueError("There is nothing to fit: X has no columns and intercept is False.")
        if columns * width > MAX_PARAMETERS and not self.selects:
            raise ValueError(
                f"This model has {columns * width:,} parameters, and a fit forms a matrix with a row and a column for "
                f"each, so the limit is {MAX_PARAMETERS:,}. penalty=Lasso() forms none. Is X transposed, or is "
                "an identifier among its columns?"
            )
        if spec.cov in ("HC2", "HC3") and family.eta_shape:
            raise ValueError(f'cov="{spec.cov}" needs one leverage for each row, which a vector η lacks. Use "HC1".')
        with mode.scope():
            solver = self.solver.bind(jax.ShapeDtypeStruct((columns, width), mode.working_dtype))
        request = self._replace(family=family, solver=solver)
        # A tracer that a user's function closes over only shows once the function is bound.
        mode = Mode.of(request, self.data.X)
        work = rows * (min(rows, columns) * width) ** 2 if self.data.X.costly_gram else 0
        return request, mode.for_fit(work, rows * columns)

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
    rows, encoding = {"y": y} | rows, None
    if is_table(X):
        from jaxglm.data.tables import learn

        X, rows, encoding = learn(X, rows, family, penalty, intercept, reference, missing == "drop")
    elif reference:
        raise ValueError("reference= names the levels of a table's columns, but X is not a table.")
    request = Request(Data.read(X, **rows), family, penalty, solver, as_array(start, "start"))
    return request, request.spec(intercept, cov, missing == "drop"), encoding
