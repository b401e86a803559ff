"""From a table of classes to a fitted classifier, on the columns and kernels of regression."""
