"""Which session, thread and turn a request belongs to, and the state of each session."""
