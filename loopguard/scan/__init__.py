"""Judge saved transcripts with the code that the proxy runs.

`files` reads JSON records, `formats` makes transcripts of them, `verdict` judges one, and `report`
words the outcome.
"""
