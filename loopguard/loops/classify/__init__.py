"""Reduce each step, once, to the hashes and flags that the detectors see."""
