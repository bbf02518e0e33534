"""Loaded by every Python process of a guard test: it refuses, and notes, any use of an address but loopback."""

import ipaddress
import os
import sys


def _is_local(host):
    if host in (None, "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host.decode() if isinstance(host, bytes) else host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _append_to_log(line):
    with open(os.environ["GUARD_LOG"], "a") as file:  # noqa: PTH123
        file.write(f"{line}\n")


def _check_network_call(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_local(host):
        _append_to_log(f"refused {event} {host} in {sys.argv}")
        raise ConnectionRefusedError(f"the test's guard refuses {host}")


_append_to_log(f"guarding {' '.join(sys.orig_argv)}")
sys.addaudithook(_check_network_call)
