"""Fuzz harnesses. Each module has `check(data)`, which raises if a parser breaks its promise."""

HARNESSES = (
    "requests",
    "replies",
    "editor",
    "endings",
    "forms",
    "codings",
    "units",
    "toml",
    "routes",
)
