"""From pandas, Polars and Arrow tables, and formulas over them, to designs. It needs the `dataframes` extra."""

from jaxglm.basics.optional import extra

with extra("dataframes"):
    from jaxglm.data.tables.applying import apply
    from jaxglm.data.tables.classes import ordinal_codes
    from jaxglm.data.tables.learning import learn
    from jaxglm.data.tables.models import Formula, as_model, named_columns
    from jaxglm.data.tables.table import Table
    from jaxglm.data.tables.varying import Subject, Varied
