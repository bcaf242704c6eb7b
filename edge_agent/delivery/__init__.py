"""Gets events to people and machines, at least once."""
