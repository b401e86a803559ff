"""What a study tells its user: results, advice, tables and the slices that plots draw."""
