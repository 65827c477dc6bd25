"""Tells the addresses of this machine, which are never reached through a proxy. The client imports this too."""

import ipaddress
from urllib.parse import urlsplit

THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "host.docker.internal")


def is_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    if host in THIS_MACHINE or host.endswith(".localhost"):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
