"""Ordinary convolutions of channels-last images with an epilogue, for `optimize_for_inference` on a CPU."""
