"""Keeps private things out of a block unless the request asks for them.

`risks` scores each item and clause, from the vectors of its `clauses` and from the `rare_words` of earlier secrets.
`disclosure` then decides what one request may be told.
"""
