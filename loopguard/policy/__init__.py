"""Pure functions that decide what happens to a call. They do no I/O and change nothing."""
