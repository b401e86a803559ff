"""The saved form of both estimators, its file, and its migrations."""
