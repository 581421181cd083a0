"""Linear algebra: designs, whitening and curvature."""

from jaxglm.algebra.cholesky import eliminate, inverse_cholesky, only, psd_root
from jaxglm.algebra.curvature import Curvature, Joint
from jaxglm.algebra.designs import Bordered, Categorical, Dense, Design, Scaling, Sparse, for_host, no_columns
from jaxglm.algebra.factorisation import DenseFactorisation, Factorisation, zeroed_unless_finite
from jaxglm.algebra.quadratic_form import QuadraticForm, with_penalty
from jaxglm.algebra.region import Chains, Face, Region
