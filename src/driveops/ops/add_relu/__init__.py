"""The add and ReLU that end a residual block, in one pass."""
