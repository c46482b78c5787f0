"""Other libraries' names, served by driveops. Adapters translate arguments and hold no kernels."""

from driveops.compat.installation import install

__all__ = ["install"]
