"""`nli-dist export` writes a model in a format that Transformers or ONNX Runtime can load without nli-dist."""
