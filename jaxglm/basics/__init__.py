"""Pytrees, `Status`, special functions, and the reading and wording that all layers share."""
