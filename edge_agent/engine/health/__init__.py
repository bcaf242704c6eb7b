"""Follows each sensor: its signal, its faults and how far to trust it. It measures, and `alarms.policy` decides."""
