"""The geometry of planned and predicted paths, for which plain PyTorch is enough."""
