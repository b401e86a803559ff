"""The steps that take a model to its rows, each from one `Fit` to the next."""
