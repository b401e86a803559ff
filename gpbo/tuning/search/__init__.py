"""Choosing the next point: what it may gain, and the search for the most promising one."""
