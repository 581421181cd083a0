"""`fit_many`: a batch of models, or one for each group of rows."""
