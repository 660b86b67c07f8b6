"""The hosts' network, whose links can be cut. A cut link is silent: nothing is refused or reset."""

import contextlib
import secrets
import socket
import subprocess
import threading

from faults.janitor import Janitor
from faults.waiting import Broken


def _ip(*arguments: str) -> None:
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise Broken(f"ip {' '.join(arguments)}: {done.stderr.strip()}")


class Namespaces:
    """One network namespace for each host, and one for the bridge between them.

    No interface is in the machine's own namespace and no host has a route, so no packet can leave.
    """

    name = "network namespaces"

    def __init__(self, hosts: list[str], janitor: Janitor) -> None:
        self._janitor = janitor
        self._prefix = f"jobkeep-{secrets.token_hex(4)}-"
        self._addresses = {host: f"10.213.0.{place}" for place, host in enumerate(hosts, 1)}
        self._switch = self._add("switch")
        _ip("-n", self._switch, "link", "add", "name", "hub", "up", "type", "bridge")
        for host, address in self._addresses.items():
            space = self._add(host)
            _ip(
                "-n",
                self._switch,
                "link",
                "add",
                "name",
                host,
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                space,
            )
            _ip("-n", space, "address", "add", f"{address}/24", "dev", "eth0")
            _ip("-n", space, "link", "set", "dev", "lo", "up")
            _ip("-n", space, "link", "set", "dev", "eth0", "up")
            self.heal(host)

    def _add(self, host: str) -> str:
        self._janitor.remember("namespace", self._prefix + host)
        _ip("netns", "add", self._prefix + host)
        return self._prefix + host

    def command(self, host: str, *command: str) -> list[str]:
        return ["ip", "netns", "exec", self._prefix + host, *command]

    def address(self, host: str) -> str:
        return self._addresses[host]

    def route(self, client: str, server: str, port: int) -> tuple[str, int]:
        """Where `client` finds a port of `server`. Only a process on that host may use this."""
        return self._addresses[server], port

    def cut(self, host: str) -> None:
        _ip("-n", self._switch, "link", "set", "dev", host, "nomaster")

    def heal(self, host: str) -> None:
        _ip("-n", self._switch, "link", "set", "dev", host, "master", "hub", "up")


class Proxies:
    """Every host is on loopback, and reaches each server through a proxy that holds data during a cut."""

    name = "loopback proxies"

    def __init__(self, hosts: list[str]) -> None:
        self._is_up = {host: threading.Event() for host in hosts}
        for host in hosts:
            self.heal(host)

    def command(self, host: str, *command: str) -> list[str]:
        return list(command)

    def address(self, host: str) -> str:
        return "127.0.0.1"

    def route(self, client: str, server: str, port: int) -> tuple[str, int]:
        listener = socket.create_server(("127.0.0.1", 0))
        links = (self._is_up[client], self._is_up[server])
        threading.Thread(target=_accept, args=(listener, port, links), daemon=True).start()
        return listener.getsockname()

    def cut(self, host: str) -> None:
        self._is_up[host].clear()

    def heal(self, host: str) -> None:
        self._is_up[host].set()


Network = Namespaces | Proxies
Links = tuple[threading.Event, threading.Event]


def _accept(listener: socket.socket, port: int, links: Links) -> None:
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], port, links), daemon=True).start()


def _serve(client: socket.socket, port: int, links: Links) -> None:
    _wait_for(links)
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        answers = threading.Thread(target=_forward, args=(server, client, links), daemon=True)
        answers.start()
        _forward(client, server, links)
        answers.join()


def _forward(source: socket.socket, target: socket.socket, links: Links) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            _wait_for(links)
            target.sendall(data)
    _wait_for(links)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _wait_for(links: Links) -> None:
    for link in links:
        link.wait()


def make_network(hosts: list[str], janitor: Janitor, loopback: bool) -> Network:
    if not loopback:
        try:
            return Namespaces(hosts, janitor)
        except (Broken, FileNotFoundError) as error:
            print(f"No network namespaces here ({error}).")
    return Proxies(hosts)
