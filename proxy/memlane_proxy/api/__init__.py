"""Memlane's own routes, on FastAPI.

`application` assembles them. `dependencies` and `pagination` hold what they share.

- A user's memory: `memory`, `items`, `keyed`, `history`, `forgotten`, `export_import` and `receipts`.
- A tenant or the server: `shared`, `policies`, `keys`, `operations` and `metrics`.
- Other ways in: `page` serves the web page, and `mcp_endpoint` serves the tools in `mcp`.
"""
