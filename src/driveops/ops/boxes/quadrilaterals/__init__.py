"""The overlap of quadrilaterals."""
