"""Every plot of Bayesian optimization under one name: the textbook loop's and the tuner's."""

from bo_animation import animate_predictions
from bo_study_plots import parameter_importance, plot_convergence, plot_importance, plot_slice

__all__ = [
    "animate_predictions",
    "parameter_importance",
    "plot_convergence",
    "plot_importance",
    "plot_slice",
]
