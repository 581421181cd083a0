"""Families: the distribution of one row's response, given its linear predictor."""

from jaxglm.families.base import Family
from jaxglm.families.beta import Beta
from jaxglm.families.binomial import Binomial, QuasiBinomial
from jaxglm.families.custom import CustomFamily
from jaxglm.families.exponential import ExponentialFamily
from jaxglm.families.gamma import Gamma
from jaxglm.families.gaussian import Gaussian
from jaxglm.families.inverse_gaussian import InverseGaussian
from jaxglm.families.multinomial import Multinomial
from jaxglm.families.negative_binomial import NegativeBinomial
from jaxglm.families.ordinal import Ordinal
from jaxglm.families.poisson import Poisson, QuasiPoisson
from jaxglm.families.tweedie import Tweedie
