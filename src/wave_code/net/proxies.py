"""Which proxy a session's environment names for an address."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

_ADDRESS = (
    r"(https?|socks5h|socks4a?)://"
    r"([^\s@/?#]*@)?"  # the user name and the password
    r"([\w.-]+|\[[\w:.%]+\])(:(?P<port>\d{0,5}))?(/[^\s@]*)?"
)


def proxy_for(url: str, env: Mapping[str, str]) -> str:
    """Return the proxy to use, or nothing."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    if parts.scheme == "http" and host in ("localhost", "127.0.0.1", "::1"):
        return ""  # a proxy could read what was meant to stay on this machine
    proxy = _variable(env, f"{parts.scheme}_proxy") or _variable(env, "all_proxy")
    exempt = _variable(env, "no_proxy").lower().replace(",", " ").split()
    with_port = parts.netloc.rpartition("@")[2].lower()
    if not proxy or any(_covers(one, host) or _covers(one, with_port) for one in exempt):
        return ""
    return full_address(proxy)


def full_address(proxy: str) -> str:
    """Spell a proxy variable's value so that every library reads it alike."""
    scheme, rest = proxy.split("://", 1) if "://" in proxy else ("http", proxy)
    # Behind a proxy, this machine often cannot resolve outside names. The `h` leaves that to it.
    return f"{'socks5h' if scheme.lower() in ('socks', 'socks5') else scheme.lower()}://{rest}"


def proxy_name(proxy: str) -> str:
    """Name a proxy for a message, without its user name and password."""
    return f"the proxy {proxy.partition('://')[2].rpartition('@')[2].rstrip('/')}"


def proxy_fault(proxy: str) -> str:
    """Say why a proxy's address is unusable, if it is. A library would quote its password."""
    if not proxy:
        return ""
    if (found := re.fullmatch(_ADDRESS, proxy)) and int(found["port"] or 0) < 65536:
        return ""
    return (
        "The address in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not valid. Write it as"
        " http://USER:PASSWORD@HOST:PORT, or with https:// or socks5://, and percent-encode"
        " the password."
    )


def _variable(env: Mapping[str, str], name: str) -> str:
    """Read a proxy variable. `name` is in lower case, which wins over upper case."""
    return (env.get(name) or env.get(name.upper(), "")).strip()


def _covers(entry: str, host: str) -> bool:
    """Tell whether an entry covers a host.

    An entry of `NO_PROXY` is `*`, an address, a network, or a domain and all below it.
    """
    from ipaddress import ip_address, ip_network

    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.removeprefix('*').strip('.')}")
