"""Every product of a design, on both routes, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxglm.algebra.designs import Bordered, Categorical, Dense, Sparse, compact, for_host
from jaxglm.algebra.designs.host_dense import Selected
from jaxglm.backend.platforms import ACCELERATOR, CPU, on_platform
from jaxglm.backend.threads import host_scope

pytestmark = pytest.mark.usefixtures("x64")
N = 700


def categorical(rng, valued=True, dense=2, sizes=(3, 11, 6)):
    total, starts = sum(sizes), np.cumsum(sizes) - sizes
    codes = np.stack([rng.integers(-1, size, N) for size in sizes], 1)
    values = rng.normal(0, 50, codes.shape) if valued else np.ones(codes.shape)
    # The dense columns stand among the others, and the last is padding.
    order = np.append(rng.permutation(total + dense), total + dense).astype(np.int32)
    places, columns = order[total:-1], order[np.where(codes < 0, -1, codes + starts)]
    X = np.zeros((N, len(order)))
    np.put_along_axis(X, columns, values, 1)
    X[:, places] = rng.normal(100, 1, (N, dense))
    return Categorical(Dense(X[:, places]), places, columns.T, values.T if valued else None, total + dense), X[:, :-1]


def joined(rng):
    """Factors of so few levels that they share codes, in groups of different sizes. The last has a reference level."""
    ends = np.cumsum([2, 2, 3, 2, 5, 7, 70, 3])
    factors = [(rng.integers(0, len(own), N), own) for own in np.split(np.arange(1, ends[-1] + 1), ends[:-1])]
    X = sum(np.eye(ends[-1] + 1)[own[codes]] for codes, own in factors)[:, :-1]
    X[:, 0] = rng.normal(100, 1, N)
    design = Categorical.of_levels(Dense(X[:, :1]), np.zeros(1, np.int32), factors, X.shape[1])
    assert len(design.columns) == 4
    return design, X


def skewed(rng):
    """A full row, an empty column, a full column, and rows with one entry."""
    X = rng.standard_normal((N, 22)) * (rng.random((N, 22)) < rng.random((N, 1)) ** 3)
    X[5], X[:, 3], X[:, 9] = 2.0, 0, rng.normal(1000, 1, N)
    return Sparse.of(sparse.csc_matrix(X)), X


def bordered(rng):
    X = np.c_[rng.normal(5, 2, (N, 11)), rng.integers(0, 3, N)]
    return Bordered(Dense(X[:, :-1]), X[:, -1].astype(np.int8)), X


DESIGNS = {
    "factors": lambda rng: categorical(rng, valued=False),
    "interactions": categorical,
    "one factor alone": lambda rng: categorical(rng, valued=False, dense=0, sizes=(20,)),
    "many factors": lambda rng: categorical(rng, sizes=(2,) * 18),
    "many numbers": lambda rng: categorical(rng, dense=20),
    "joined factors": joined,
    "sparse": skewed,
    "dense": lambda rng: (Dense(X := rng.normal(rng.normal(0, 20, 22), 1, (N, 22))), X),
    "bordered": bordered,
}


#: Blocks and tables so small that these designs need several.
SMALL_ACCELERATOR = ACCELERATOR._replace(rows=256, tables=2**14)


@pytest.mark.parametrize(
    "platform, intercept",
    [
        (None, True),
        (None, False),
        (CPU, True),
        (CPU, False),
        pytest.param(SMALL_ACCELERATOR, True, marks=pytest.mark.slow),
    ],
    ids=["host", "host, no intercept", "CPU", "CPU, no intercept", "accelerator"],
)
@pytest.mark.parametrize("kind", DESIGNS)
def test_products_equal_those_of_the_dense_twin(kind, intercept, platform, monkeypatch):
    monkeypatch.setattr(compact, "SUMMED_ROWS", 100)
    rng = np.random.default_rng(0)
    design, X = DESIGNS[kind](rng)
    P = X.shape[1] + intercept
    B, V, w = rng.standard_normal((P, 3)), rng.standard_normal((N, 3)), rng.dirichlet(np.ones(N))
    index, rows = np.sort(rng.choice(P, 9, replace=False)), rng.integers(0, N, 30)

    def products(design, B, V, w, index, present):
        own, scaling, _ = design.standardised(present, intercept)
        taken = own.by_columns().take_columns(index)
        return scaling, {
            "matvec": (own.matvec(B), own.cached().matvec(B[:, 0])),
            "rmatvec": (own.rmatvec(V), own.cached().rmatvec(V[:, 0])),
            "gram": (own.gram(w), own.cached().gram(V)),
            "normal": own.cached().normal_equations(V[:, 0], w),
            "squares": (own.cached(3).squares(V), own.cached(3).rmatvec(V), own.cached(3).matvec(B)),
            "moments": (own.squares(w), *own.moments(w)),
            "norms": (own.squared_norms(B.repeat(40, 1)),),
            "row squares": (own.row_squares(B[:, 0]), own.cached().row_squares(B[:, 0])),
            "rows": (own.map_rows(lambda array: array[rows]).expand(),),
            "columns": (taken.gram(w), taken.matvec(B[:9]), taken.rmatvec(V)),
        }

    arrays = B, V, w, index, np.ones(N, bool)
    with host_scope(), on_platform(platform):
        scaling, found = jax.jit(products)(design, *arrays) if platform else products(for_host(design), *arrays)
    Z = ((np.c_[np.ones(N), X] if intercept else X) - scaling.centre.sum(0)) * scaling.scale
    Z, part = np.asarray(Z), np.asarray(Z)[:, index]
    expected = {
        "matvec": (Z @ B, Z @ B[:, 0]),
        "rmatvec": (Z.T @ V, Z.T @ V[:, 0]),
        "gram": (Z.T * w @ Z, Z.T * V.T[:, None] @ Z),
        "normal": (Z.T @ V[:, 0], Z.T * w @ Z),
        "squares": (Z.T**2 @ V, Z.T @ V, Z @ B),
        "moments": (w @ Z**2, w @ Z, w @ (Z - w @ Z) ** 2),
        "norms": (40 * ((Z @ B) ** 2).sum(1),),
        "row squares": (Z**2 @ B[:, 0],) * 2,
        "rows": (Z[rows],),
        "columns": (part.T * w @ part, part @ B[:9], part.T @ V),
    }
    for name, arrays in expected.items():
        for array, own in zip(arrays, found[name], strict=True):
            assert_allclose(own, array, rtol=1e-10, atol=1e-12, err_msg=name)
    assert np.linalg.norm(Z, axis=1).max() <= scaling.row_norm * (1 + 1e-12)


@pytest.mark.parametrize("n", [N, 150_000], ids=["one block", "many blocks"])
@pytest.mark.parametrize("first", [0, 1], ids=["with the intercept", "without it"])
def test_columns_that_are_too_many_to_copy_give_the_same_products(n, first):
    rng = np.random.default_rng(0)
    X, index = rng.normal(rng.normal(0, 200, 22), 1, (n, 22)), np.array([first, 2, 3, 7, 22])
    B, V = rng.standard_normal((5, 3)), rng.standard_normal((n, 3))
    with host_scope():
        whole, scaling, _ = for_host(Dense(X)).standardised(np.ones(n, bool), True)
        own, Z = Selected(whole, index), ((np.c_[np.ones(n), X] - scaling.centre.sum(0)) * scaling.scale)[:, index]
        for found, expected in [
            (own.matvec(B), Z @ B),
            (own.matvec(B[:, 0]), Z @ B[:, 0]),
            (own.rmatvec(V), Z.T @ V),
            (own.gram(V[:, 0]), Z.T * V[:, 0] @ Z),
            (own.gram(V), Z.T * V.T[:, None] @ Z),
            (own.squares(V), Z.T**2 @ V),
            (own.unpacked().expand(), Z),
        ]:
            assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_a_batch_of_dense_designs_has_one_models_sizes():
    design = Dense(np.zeros((7, 5, 3)))
    assert (design.batch_shape, design.n_rows, design.n_columns) == ((7,), 5, 3)


@pytest.mark.parametrize("platform", [CPU, ACCELERATOR], ids=["CPU", "accelerator"])
def test_float32_segment_sums_keep_their_digits_over_a_million_equal_weights(platform):
    n = 2**20 + 1
    columns = np.stack([np.arange(n) % 2, 2 + np.arange(n) // 3 % 2]).astype(np.int32)
    design = Categorical(Dense(np.ones((n, 1), np.float32)), np.array([4], np.int32), columns, None, 5)
    with on_platform(platform):
        gram = jax.jit(Categorical.gram)(design, np.full(n, 0.1, np.float32))
    Z = np.c_[np.eye(4)[columns].sum(0), np.ones(n)]
    assert_allclose(gram, 0.1 * Z.T @ Z, rtol=3e-5)
