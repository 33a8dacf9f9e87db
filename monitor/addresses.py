"""Host names in addresses such as an alert's `instance` label."""


def host_of(address: str) -> str:
    """In lower case, without the port or the brackets around an IPv6 address."""
    host, colon, port = address.rpartition(":")
    return (host if colon and port.isdigit() else address).strip("[]").lower()


def short_name(host: str) -> str:
    """The first part of a host name. An IP address stays whole."""
    return host if ":" in host or host.replace(".", "").isdigit() else host.partition(".")[0]
