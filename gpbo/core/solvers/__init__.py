"""Ways to factorize a covariance, behind one `interface`: exact, sparse, and along time."""
