"""The arguments of a fit, read and checked. Every way to fit starts here."""

import math
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxglm.backend.mode import Mode
from jaxglm.backend.placement import settings_to_host
from jaxglm.basics.by_name import by_name, keys_of
from jaxglm.basics.pytree import Setting
from jaxglm.basics.reading import as_array, check_choice
from jaxglm.basics.size_limits import MAX_PARAMETERS, check_parameters, check_size
from jaxglm.basics.wording import callers_frame, listed
from jaxglm.data.arguments import Data, bind, is_table
from jaxglm.data.encoding import Encoding, class_names, terms_of
from jaxglm.data.labels import Crossed, match_models, split_clusters
from jaxglm.data.responses import read_response
from jaxglm.data.validity import UNLOGGED, looks_unlogged
from jaxglm.families import Family
from jaxglm.families.abilities import LocalOptima
from jaxglm.families.estimated import split_estimates
from jaxglm.inference.record import Spec
from jaxglm.inference.sandwich import KINDS
from jaxglm.inference.unseen import Result, with_encoding
from jaxglm.objective import Auxiliary, Problem, pose
from jaxglm.optimum.compile_options import CompileOptions
from jaxglm.optimum.methods import METHODS, Method, method_for
from jaxglm.penalties import Constraints, Penalty, read_penalty
from jaxglm.penalties.quadratic import without_matrices
from jaxglm.solvers import Newton, Solver

DEFAULT_SOLVER = Newton()


class Options(NamedTuple):
    """The keywords that the ways to fit share, as the user gave them."""

    weights: Any = None
    freq_weights: Any = None
    offset: Any = None
    intercept: bool = True
    penalty: Any = None
    bounds: Any = None
    monotone: Any = None
    solver: Solver | None = None
    start: Any = None
    cov: str | None = "auto"
    clusters: Any = None
    reference: Any = None
    missing: str = "raise"

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Options":
        """From all the arguments of a public function, which spells them out for its users."""
        return cls(**{name: arguments[name] for name in cls._fields if name in arguments})

    @property
    def rows(self) -> dict[str, Any]:
        """Those that have a value for each row."""
        return {name: getattr(self, name) for name in ("weights", "freq_weights", "offset", "clusters")}


class Metadata(NamedTuple):
    """What a result holds but no program reads. It joins the result afterwards, so a change in it compiles nothing."""

    encoding: Encoding | None = None
    matrices: tuple[bytes | None, ...] = ()
    """The penalty's, which all the models of a batch share."""

    def onto(self, result: Result) -> Result:
        return with_encoding(result._replace(_matrices=self.matrices), self.encoding)


class Request(NamedTuple):
    data: Data
    family: Family
    penalty: Penalty | None
    solver: Solver
    start: Any
    constraints: Constraints | None = None
    start_eta: Any = None
    """As in a `Problem`."""
    auxiliary: Auxiliary | None = None
    """Those of the family, if it or the penalty has any."""
    given_penalty: Penalty | None = None
    """For the result: as the user gave it, before its terms were placed, and without the `Metadata`'s matrices."""

    def spec(self, intercept: bool, cov: str | None, drop_missing: bool) -> Spec:
        """What the result will say of how it was fitted."""
        check_choice("cov", cov, ("auto", *KINDS, None))
        if self.penalty is not None:
            METHODS[self.penalty.method].check_family(self.family)
        if self.selects:
            if cov not in ("auto", None):
                raise ValueError("Wald errors do not hold after a lasso, which chose the columns. Leave cov out.")
            if not self.solver.second_order:
                raise ValueError(
                    "An ℓ₁ penalty is fitted by proximal Newton steps. Leave solver out, or pass Newton()."
                )
            if self.auxiliary is not None:
                named = listed(self.auxiliary.places) or "another penalty's strength"
                raise ValueError(f"Under an ℓ₁ penalty {named} can't be estimated. Give it a value, or use Ridge.")
        reml = self.penalty is not None and self.penalty.estimates_strength
        if self.constraints is not None and reml:
            raise ValueError("REML does not hold under bounds or monotone. Choose the strengths without them first.")
        if self.constraints is not None and not self.solver.second_order:
            raise ValueError("Constraints are met by Newton steps. Leave solver out, or pass Newton().")
        shrunk = self.penalty is not None and self.penalty.shrinks
        if cov == "auto":
            cov = None if shrunk else "model"
        if (cov == "cluster") != (self.data.clusters is not None):
            raise ValueError('cov="cluster" and clusters= go together: pass both or neither.')
        places, plain = self.auxiliary.places if self.auxiliary else (), not (self.selects or self.auxiliary)
        return Spec(
            intercept=intercept,
            cov=cov,
            given=tuple(name for name in ("weights", "freq_weights", "offset") if getattr(self.data, name) is not None),
            penalty=self.penalty.kind if self.penalty else None,
            estimated=places,
            drop_missing=drop_missing,
            two_way=isinstance(self.data.clusters, Crossed),
            two_starts=plain and not self.solver.fixed_steps and LocalOptima.of(self.family) is not None,
            constrained=self.constraints is not None,
            reml=reml,
            level=self.family.has_intercept and bool(places),
            selects=self.selects,
            shrunk=shrunk,
            remedies=self.solver.remedies,
        )

    def method(self, spec: Spec, options: CompileOptions) -> Method:
        options = options._replace(remedies=options.remedies and spec.remedies)
        return method_for(self.penalty, spec.has_auxiliary, spec.two_starts, options)

    def posed(self, spec: Spec) -> Problem:
        """The problem of an arranged request."""
        return pose(self.data, self.family, self.penalty, spec.fits_intercept, self.constraints, self.auxiliary)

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
        if self.selects:
            check_size(width, "classes", "Merge some of them.")
        else:
            check_parameters(columns * width)
        if spec.constrained and request.family.eta_shape:
            raise ValueError("bounds and monotone need one coefficient for each column, and a vector η has several.")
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
        width = math.prod(self.family.eta_shape) - (self.family.redundant and not self.selects)
        return n, p + spec.fits_intercept, width

    def cast(self, mode: Mode) -> "Request":
        start, start_eta = mode.cast((self.start, self.start_eta))
        return self._replace(data=self.data.cast(mode), start=start, start_eta=start_eta)

    def arranged(self, spec: Spec) -> "Request":
        """One model's request with every array in its proper shape, or an error that names the misfit."""
        data = self.data.arranged(self.family)
        if data.X.n_rows == 0:
            raise ValueError("X has no rows.")
        if spec.drop_missing:
            data = data.without(data.missing())
        for setting in self.settings.values():
            for name, count in setting.extra_axes().items():
                if count:
                    raise ValueError(
                        f"{name} of {type(setting).__name__} has too many axes. For a batch, use fit_many."
                    )
        start, shape = self.start, (data.X.n_columns + spec.intercept, *self.family.eta_shape)
        if start is not None and start.shape != shape:
            raise ValueError(f"start has shape {start.shape}, but params will have shape {shape}, any intercept first.")
        return self._replace(data=data, start=None if start is None else start.reshape(shape[0], math.prod(shape[1:])))

    @property
    def settings(self) -> dict[tuple[str, ...], Setting]:
        """By their paths in the request."""
        own = {(name,): x for name, x in zip(self._fields, self) if isinstance(x, Setting)}
        return own | {(*path, name): part for path, setting in own.items() for name, part in setting.parts.items()}


def read_model(X: Any, y: Any, options: Options, taken: dict[str, str]) -> tuple[Any, Any, Options]:
    """X, y and the options, where a formula and its table may stand for the first two, and then decide the intercept.

    `taken` are the columns that arguments other than the row-wise ones name. With any, a table becomes a `Model` too.
    """
    if isinstance(X, str):
        from jaxglm.data.tables import Formula, named_columns

        caller = callers_frame()[0]
        model = Formula(X, y, named_columns(options.rows | taken), ChainMap(caller.f_locals, caller.f_globals))
        if model.intercept and not options.intercept:
            raise ValueError(f"intercept is False, but {X!r} has one. To remove it, begin the right side with 0 +.")
        return model, model.response, options._replace(intercept=model.intercept)
    if taken and is_table(X):
        from jaxglm.data.tables import as_model

        X = as_model(X, options.rows | taken | {"y": y}, options.intercept)
    return X, y, options


def read_call(
    X: Any, y: Any, family: Family, options: Options, candidates: Any = None, labels: Any = None
) -> tuple[Request, Spec, Metadata]:
    """`fit`'s arguments.

    `candidates` (B, n) are one more column for each model of a batch, and `labels` are those of its models.
    """
    penalty, solver = read_penalty(options.penalty), DEFAULT_SOLVER if options.solver is None else options.solver
    for name, value, kind, example in ("family", family, Family, "Poisson()"), ("solver", solver, Solver, "Newton()"):
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be an object such as jaxglm.{example}, not {value!r}.")
    if y is None:
        raise ValueError("y must hold a response for each row of X, not None.")
    check_choice("missing", options.missing, ("raise", "drop"))
    rows = {"y": y} | options.rows | {"clusters": split_clusters(options.clusters)}
    family, penalty, solver = match_models((family, penalty, solver), labels, **rows)
    filled, places, limits = split_estimates(family)
    data, encoding = _read_data(X, rows, family, penalty, options)
    if candidates is not None:
        data, encoding = data.append_column(candidates), encoding and encoding.with_column("extra")

    _check_columns(penalty, encoding, data.X.n_columns)
    given_penalty, matrices = (None, ()) if penalty is None else without_matrices(penalty)
    auxiliary = Auxiliary(family, places, limits) if places or (penalty and penalty.estimates_strength) else None

    intercept, start, constraints = bool(options.intercept) and not family.has_intercept, options.start, None
    constrained = any(x is not None and (not isinstance(x, Mapping) or x) for x in (options.bounds, options.monotone))
    if constrained or keys_of(start) is not None or (penalty is not None and penalty.needs_terms):
        terms, axis = terms_of(encoding, data.X.n_columns), -1 - len(family.eta_shape or ())
        start = by_name(start, ("Intercept",) * intercept + tuple(terms.names), "start", axis=axis)
        penalty = penalty and penalty.by_position(terms)
        constraints = Constraints(options.bounds, options.monotone, terms) if constrained and terms.names else None
    settings = filled, penalty, solver, as_array(start, "start"), constraints, None, auxiliary, given_penalty
    request = Request(data, *settings_to_host(data, settings))
    if looks_unlogged(data, family) and not Mode.of(request).traced:
        raise ValueError(UNLOGGED)
    return request, request.spec(intercept, options.cov, options.missing == "drop"), Metadata(encoding, matrices)


def _check_columns(penalty: Penalty | None, encoding: Encoding | None, count: int) -> None:
    """Raise for too many, before a penalty or a constraint makes a matrix of them."""
    if penalty is None or not penalty.selects:
        check_parameters(count)
    elif count > MAX_PARAMETERS and not penalty.reaches_all:
        terms = terms_of(encoding, count)
        spared = sum(len(terms.by_label[label].columns) for label in penalty.spared(terms))
        check_size(spared, "unpenalised columns", "Let the lasso reach more of them.")


def _read_data(
    X: Any, rows: dict[str, Any], family: Family, penalty: Penalty | None, options: Options
) -> tuple[Data, Encoding | None]:
    encoding = None
    if is_table(X):
        from jaxglm.data.tables import learn

        spanned, drop = options.intercept or family.has_intercept, options.missing == "drop"
        X, rows, encoding = learn(X, rows, family, penalty, spanned, options.reference, drop)
    elif options.reference:
        raise ValueError("reference= names the levels of a table's columns, but X is not a table.")
    else:
        rows = rows | {"y": read_response(rows["y"], family)}
    return Data.read(X, class_names(encoding, family.eta_shape or ()), **rows), encoding
