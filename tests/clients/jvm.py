"""Command lines for the Java programs, which keep all their files in one directory."""

import socket
from collections.abc import Mapping
from pathlib import Path

SUITE = Path(__file__).resolve().parent
FRUGAL = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms64m", "-Xmx768m", "-Xss512k"]

Settings = Mapping[str, object]


def command(
    release: str, program: str, home: Path, tuning: list[str], given: Settings
) -> list[str]:
    """`given` becomes system properties."""
    home.mkdir(parents=True, exist_ok=True)
    # With this file the JVM asks no name service.
    (home / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    properties = {
        "user.home": home,
        "user.timezone": "UTC",
        "java.io.tmpdir": home,
        "jdk.net.hosts.file": home / "hosts",
        "file.encoding": "UTF-8",
        "rocketmq.home.dir": home,
        "rocketmq.client.logLevel": "WARN",
        "rmq.logback.configurationFile": SUITE / "logback.xml",
        **given,
    }
    built = SUITE / "target" / release
    return [
        "java",
        "-XX:-UsePerfData",
        *tuning,
        f"@{SUITE.parent}/java/rocketmq.options",
        *(f"-D{name}={value}" for name, value in properties.items()),
        *("-cp", f"{built}/classes:{built}/lib/*", f"ringstore.clients.{program}"),
    ]


def write_settings(path: Path, settings: Settings) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def server(
    home: Path, tuning: list[str], name_port: int | None, broker: Settings | None
) -> list[str]:
    """A NameServer, a broker or both in one JVM."""
    if any(name != "lo" for _, name in socket.if_nameindex() if _is_up(name)):
        raise SystemExit("RocketMQ listens on every address: run this under `clients isolated`")
    loopback = {"bindAddress": "127.0.0.1"}
    files = {}
    if name_port:
        settings = {**loopback, "listenPort": name_port}
        files["nameServer"] = write_settings(home / "name-server.conf", settings)
    if broker is not None:
        addresses = {**loopback, "brokerIP1": "127.0.0.1", "brokerIP2": "127.0.0.1"}
        files["broker"] = write_settings(home / "broker.conf", {**addresses, **broker})
    return command("5.5.1", "Server", home, tuning, files)


def _is_up(interface: str) -> bool:
    """Tunnel modules put a device in every namespace, but it stays down and has no route."""
    routes = [Path("/proc/net", name) for name in ("route", "ipv6_route")]
    return any(interface in table.read_text().split() for table in routes if table.exists())
