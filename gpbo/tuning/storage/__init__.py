"""Keeping a study."""
