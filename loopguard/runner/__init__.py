"""`loopguard run`: starts an agent behind a LoopGuard, and decides when its work is done."""
