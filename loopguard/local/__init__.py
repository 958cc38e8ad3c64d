"""LoopGuard on a person's own machine: agents' set-up, the user service, running servers."""
