"""Policies: ONNX bundles, scripted baselines and users' Python classes, behind one interface."""
