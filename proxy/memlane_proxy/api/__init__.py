"""Memlane's own routes, on FastAPI."""
