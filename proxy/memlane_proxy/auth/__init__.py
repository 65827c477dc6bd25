"""Works out who is calling, whose memory they mean, and what they may do.

`access` checks keys and rate limits, `caller` holds the result, and `links` signs short-lived tokens. `identity` reads
the user and their preferences from a request. `front_ends` tells a person's words from what their client has added.
"""
