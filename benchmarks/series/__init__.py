"""Forecasts, and the solver along time."""
