"""Conventions that several of the libraries have in common."""
