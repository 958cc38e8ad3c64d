"""Measurements, as ratios within one run. Everything stays on loopback."""
