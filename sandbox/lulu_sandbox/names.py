"""Made-up addresses for names, so that a look-up reveals nothing and a connection still names its host."""

import ipaddress
import threading

# Set aside for benchmarks by RFC 2544, so no real service has one.
MADE_UP = ipaddress.IPv4Network("198.18.0.0/15")


class MadeUpAddresses:
    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._lock = threading.Lock()

    def address_of(self, name: str) -> str:
        with self._lock:
            if name not in self._addresses:
                if len(self._names) + 2 >= MADE_UP.num_addresses:
                    raise OSError("too many names were looked up")
                address = str(MADE_UP[len(self._names) + 1])
                self._addresses[name], self._names[address] = address, name
            return self._addresses[name]

    def name_of(self, address: str) -> str:
        """The name behind a made-up address. Any other stands for itself."""
        return self._names.get(address, address)
