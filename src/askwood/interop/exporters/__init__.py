"""Conversion of a model to SQL, Python, JavaScript, ONNX, DOT and JSON."""
