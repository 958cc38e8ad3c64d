"""The people's port: the API, the live page and the metrics."""
