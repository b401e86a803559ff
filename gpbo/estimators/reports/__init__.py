"""A fitted model for its reader: explanation, summary, validation and drawing."""
