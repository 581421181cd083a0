"""The two routes and the platforms.

All other code is written in the names below, and those of `autodiff.py`. Each works on either route, and takes it from
its arguments, so code that uses only them never asks where it runs.
"""

from jaxglm.backend import arrays as xp
from jaxglm.backend.arrays import Array
from jaxglm.backend.control import (
    all_finite,
    first_true,
    for_any_model,
    fori_loop,
    initial_output,
    map_first,
    may_be_true,
    scan,
    select,
    stacked,
    static_size,
    traced_once,
    until_done,
    vmap,
    when,
    while_any,
    while_loop,
    zero_unless,
)
from jaxglm.backend.precision import contract, dot, einsum, epsilon, in_double
from jaxglm.backend.rowwise import (
    by_row,
    everywhere,
    n_rows,
    opaque,
    row_sums,
    sums_down_rows,
    tied,
    weighted_sum,
    weighted_sums,
    where_rows,
)
