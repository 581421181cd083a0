"""What a fit minimises: how it is posed from the data, and the passes over the rows that evaluate it."""

from jaxglm.objective.auxiliary import Auxiliary
from jaxglm.objective.objective import Objective, Units, at_baseline, traces
from jaxglm.objective.problem import Problem, pose
