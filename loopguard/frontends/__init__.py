"""The front ends that live in this package. They move bytes; `guard` decides."""
