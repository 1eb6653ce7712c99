"""Differential testing of tilegraph against onnxruntime, on random ONNX graphs."""

import os

# These must be set before onnxruntime and numpy are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
