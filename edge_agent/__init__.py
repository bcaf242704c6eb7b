"""Fault-tolerant multi-sensor fire detection for MQTT gateways."""
