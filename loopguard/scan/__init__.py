"""Find loops in saved transcripts, with the detectors that the proxy uses.

`files` reads JSON records, `formats` picks one of the `readers` to make transcripts of them,
`verdict` judges each transcript, and `report` prints the outcome.
"""
