"""ONNX files. Importing this package does not import `onnx`, which is slow to load."""
