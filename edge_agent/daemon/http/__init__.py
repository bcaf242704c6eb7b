"""The HTTP listener, its guard, the API and the console."""
