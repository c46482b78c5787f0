"""Small operators on dense tensors, for which plain PyTorch is enough."""
