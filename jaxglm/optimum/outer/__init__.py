"""The outer search for a problem's auxiliary parameters, each step of which solves for the coefficients."""
