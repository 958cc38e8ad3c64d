"""The APIs' formats: read a conversation, meter a reply, write a note, a reply or an error.

No I/O happens here. `routes.classify` names a path's API and `parser.RequestParser` reads its body.
"""
