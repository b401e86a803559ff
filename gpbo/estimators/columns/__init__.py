"""From X and y to numbers: inputs, labels, and the imputation of gaps."""
