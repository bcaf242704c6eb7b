"""Brokers and agents for integration tests."""
