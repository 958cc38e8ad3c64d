"""LoopGuard beside an interactive agent: set-up, the user service and the status line."""
