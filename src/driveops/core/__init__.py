"""What every backend shares: registration and dispatch, argument checks, platforms and plans."""
