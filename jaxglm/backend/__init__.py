"""The two routes, NumPy on the host and a compiled program, and the platforms that a program is laid out for."""
