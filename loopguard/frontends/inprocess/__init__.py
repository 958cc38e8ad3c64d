"""The guard inside a Python program, behind an httpx transport."""
