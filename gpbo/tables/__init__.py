"""Reading a user's table, in one way for the estimators and for the tuner."""
