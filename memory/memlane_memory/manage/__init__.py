"""Memory as something to look after: `browsing`, `editing`, `erasure`, `lifecycle`, and `moving` in and out.

Most functions here take a `ScopeTransaction`, and so run inside one transaction of one scope.
"""
