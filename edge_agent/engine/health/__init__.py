"""Notices faulty sensors and says how far to trust them."""
