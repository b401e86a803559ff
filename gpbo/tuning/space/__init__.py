"""What is possible: parameters, the rows that stand for points, rules and tables."""
