"""`FitResult`, and the ways to show and save one."""
