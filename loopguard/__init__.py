"""LoopGuard: a circuit breaker for AI agents."""
