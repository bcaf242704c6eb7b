"""Fault-tolerant multi-sensor fire detection for MQTT gateways."""

import os

# ONNX Runtime otherwise keeps a device id and reports to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
