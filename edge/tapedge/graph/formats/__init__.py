"""What TFLite and ONNX files hold, unpacked and checked, before any operator is understood."""
