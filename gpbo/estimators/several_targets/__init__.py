"""Several targets: their `models`, `training` and `prediction`, and the `calls` to all of them."""
