"""Calls the servers of models.

`router` picks the provider for a chat. `upstream` relays the request to it, or `translation` sends it through litellm,
which `litellm_loader` imports. `passthrough` relays the rest of /v1, `models` lists the models, and `ownership` keeps
callers' stored responses apart. `extractor`, `extraction_call` and `embedders` make memory's own calls to models.
"""
