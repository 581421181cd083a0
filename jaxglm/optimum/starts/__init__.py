"""Where a fit begins. A start decides nothing: every verdict comes from the driver, on all the rows."""
