"""Layers of image detectors that only the adapters call, in plain PyTorch."""
