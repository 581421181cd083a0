"""Pytrees, `Status`, special functions, and the reading and wording that all layers share."""

from jaxglm.basics.estimate import Estimate, estimable, is_inside, known_or
from jaxglm.basics.pytree import Function, Labelled, Node, Setting, number, unlabelled, whole_number
from jaxglm.basics.reading import NO_OPTION, as_array, check_choice, check_option, missing_objects, read_key
from jaxglm.basics.size_limits import MAX_COLUMNS, MAX_FAMILY_PARAMETERS, MAX_PARAMETERS, check_parameters, check_size
from jaxglm.basics.status import FitWarning, Status, has_interior_optimum, has_optimum
from jaxglm.basics.term_layout import Term, Terms, find_label, find_labels
from jaxglm.basics.wording import first_of, listed, suggestion, warn
