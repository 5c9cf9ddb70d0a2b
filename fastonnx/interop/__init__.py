"""Working with other libraries: `install()`, and the bridges to onnx, onnx-ir and onnxruntime."""
