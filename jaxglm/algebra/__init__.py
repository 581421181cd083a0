"""Linear algebra: designs, whitening and curvature."""
