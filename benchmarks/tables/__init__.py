"""The regressor on tables: accuracy, calibration and time."""
