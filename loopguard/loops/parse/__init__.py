"""Take calls, replies and messages apart."""
