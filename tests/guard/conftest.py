from .opus import opus, paced  # noqa: F401
