"""The GP of an outcome, and of success: priors, warps, fits and averages."""
