"""The admin port: the API, the live page and the metrics."""
