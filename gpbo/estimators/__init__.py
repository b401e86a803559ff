"""From a table to a fitted regressor or classifier. `training.train` is the whole fit."""
