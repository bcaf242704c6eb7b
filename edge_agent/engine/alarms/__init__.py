"""Zone states and the life of an alarm."""
