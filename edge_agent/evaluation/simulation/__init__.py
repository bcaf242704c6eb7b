"""Seeded simulated fires, nuisances and faults."""
