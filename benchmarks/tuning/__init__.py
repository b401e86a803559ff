"""The tuner: regret, advice and time."""
