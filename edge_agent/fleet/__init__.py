"""A gateway's side of fleet learning."""
