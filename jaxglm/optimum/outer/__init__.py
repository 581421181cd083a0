"""The outer search for a problem's unknowns, each step of which solves for the coefficients."""
