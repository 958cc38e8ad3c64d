"""One module for each API. Nothing else knows an API's field names."""
