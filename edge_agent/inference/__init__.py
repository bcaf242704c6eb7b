"""Features and the ONNX models that score them."""
