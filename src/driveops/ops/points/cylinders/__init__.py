"""The search within a cylinder round each query."""
