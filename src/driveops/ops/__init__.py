"""One folder per operator family."""
