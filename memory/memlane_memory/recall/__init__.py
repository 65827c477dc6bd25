"""Recall: from a request to the block that the model reads.

`recaller` runs the three memories under one deadline, and gathers what they found in `matches`.
`ranking` gives each fact and passage the chance that the request needs it, from `fact_features` and
`passage_features`, with the small networks in `fit`.
`privacy` estimates how likely each fact and clause is to be private, and `disclosure` decides what this request may
be told.
`selection` fills a `draft`: first the `essentials`, then the lines that are worth their tokens, and for some requests
`digests` or the `nearest` facts. `exclusions` and `corrections` say what must stay out, and what must come along.
`assembly` joins the drafts of several spaces with the `shared` memories, and `block` writes the text.
"""
