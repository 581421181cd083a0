"""The functions that fit: one model, many, a path, a formula."""
