"""The distributed Transformer. Every vehicle runs the same weights, and all of it exports to ONNX."""
