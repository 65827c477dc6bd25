"""Handles HTTP itself, and knows nothing of chats or keys.

`call` wraps one ASGI request and its response, `sse` frames server-sent events, and `errors` holds Memlane's errors.
`body` parses JSON within limits, `validation` checks it against a model, and `times` reads dates. `offload` decides
where a body is parsed, and `child` runs the heaviest work in another process. `proxies` settles which proxy the
process's own calls go through.
"""
