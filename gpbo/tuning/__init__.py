"""From trials to the next one."""
