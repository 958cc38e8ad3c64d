"""`loopguard demo`: scripted agents and a scripted provider, through the real proxy."""
