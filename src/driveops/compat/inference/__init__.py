"""`optimize_for_inference`: it records how a model's layers are connected, and merges them in a copy."""
