"""Memlane's HTTP side.

    gateway -> auth (who may call) -> chat/path    read -> recall -> inject -> forward -> remember
                                   -> api          the memory API and keys (FastAPI)
                                   -> providers/passthrough    the rest of /v1, untouched

`app.build_app` wires it to the engine. The chat path is plain ASGI, because it must be fast and must notice a client
that leaves. Of this package only `client` is public; the rest is reached by the command and the routes.
"""
