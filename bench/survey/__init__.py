"""Single operators, timed in many shapes."""
