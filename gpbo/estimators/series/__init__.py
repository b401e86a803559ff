"""What a table that runs along time adds: its series, its kernel and its change points."""
