"""One Gaussian process: its algebra, parts, solvers and inference."""
