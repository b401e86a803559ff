"""The models that a table may follow: kernels, scales of the target, noise, and their priors."""
