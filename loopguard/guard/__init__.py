"""The one decision path. A front end hands `Guard.handle` a request and two ways to move bytes."""
