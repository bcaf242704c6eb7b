"""Cameras that do not speak MQTT: RTSP streams and HTTP snapshots."""
