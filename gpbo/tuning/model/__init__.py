"""What is believed about an outcome, and about success: priors, warps, fits and averages."""
