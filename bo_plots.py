"""Every plot of Bayesian optimization, under one name."""

from bo_animation import animate_predictions

__all__ = ["animate_predictions"]
