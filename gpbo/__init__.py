"""The machinery behind the modules that users import."""
