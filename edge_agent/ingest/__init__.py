"""Payload bytes and recordings in, readings out."""
