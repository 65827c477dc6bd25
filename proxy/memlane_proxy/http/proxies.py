"""Makes every HTTP library in the process read the environment's proxies alike.

Left alone they disagree. aiohttp ignores ALL_PROXY, httpx cannot even start if it names a SOCKS proxy, and both send
calls to this machine through a proxy, with their keys. litellm and the hub's client make connections of their own, so
the environment is the one place that reaches them all.
"""

import os
from collections.abc import Iterable
from urllib.parse import urlsplit
from urllib.request import getproxies

from memlane_proxy.hosts import THIS_MACHINE, is_this_machine


def settle_proxies(urls: Iterable[str] = ()) -> None:
    """Rewrites the proxy variables. This machine is exempt, under its usual names and those in `urls`."""
    proxies = getproxies()
    if not proxies.keys() & {"http", "https", "all"}:
        return

    fallback = proxies.get("all", "")
    if fallback.lower().startswith("socks"):
        fallback = ""
    _set("all_proxy", "")
    for scheme in ("http", "https"):
        _set(f"{scheme}_proxy", _as_http(proxies.get(scheme, fallback)))

    exempt = proxies.get("no", "").replace(",", " ").split()
    exempt += THIS_MACHINE
    exempt += [str(urlsplit(url).hostname) for url in urls if is_this_machine(url)]
    _set("no_proxy", "*" if "*" in exempt else ",".join(dict.fromkeys(exempt)))


def _as_http(proxy: str) -> str:
    """Returns the address of a proxy as one that is spoken to in HTTP.

    Many SOCKS proxies take HTTP on the same port. With one that does not, calls fail, and never go round it.
    """
    scheme, separator, rest = proxy.partition("://")
    if not proxy or scheme.lower() in ("http", "https"):
        return proxy
    return f"http://{rest if separator else proxy}"


def _set(name: str, value: str) -> None:
    for spelling in (name, name.upper()):
        if value:
            os.environ[spelling] = value
        else:
            os.environ.pop(spelling, None)
