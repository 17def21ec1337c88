"""Cases in which ringstore and RocketMQ copy each other's log over the classic stream."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from driver import Driver
from make_fixtures import SEGMENT_BYTES
from swap import Live, Ringstore, Swap, of_kind, setting


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def as_master(driver: Driver, port: int) -> Driver:
    """The same program as a SYNC_MASTER, on a directory beside the slave's."""
    pairs = ["brokerRole=SYNC_MASTER", f"haListenPort={port}"]
    if isinstance(driver, Ringstore) or driver.version != "4.9.8":
        pairs.append("inSyncReplicas=2")
    pairs.append("slaveTimeout=120000")
    return setting(replace(driver, store=driver.store.with_name("master")), *pairs)


@contextmanager
def killed_after(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    pipe = subprocess.PIPE
    with (
        log.open("ab") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def master_running(swap: Swap, master: Driver) -> Iterator[Live]:
    with killed_after(master.command("put"), swap.store.with_name("master.log")) as process:
        yield Live(swap, master, process)


@contextmanager
def slave_running(slave: Driver, port: int) -> Iterator[None]:
    slave = setting(slave, "brokerRole=SLAVE", f"haMasterAddress=127.0.0.1:{port}")
    command = slave.command("put")
    if isinstance(slave, Ringstore):
        options = setting(slave, "listenPort=0", "metricsAddress=off").options
        command = [os.environ["RINGSTORE"], "serve", str(slave.store), *options]
    with killed_after(command, slave.store.with_name("slave.log")) as process:
        yield
        # Killed while its queues lag by segments, RocketMQ never dispatches those.
        if not isinstance(slave, Ringstore):
            process.communicate()


def log_of(store: Path) -> dict[str, bytes]:
    segments = {path.name: path.read_bytes() for path in (store / "commitlog").glob("0*")}
    return {name: data for name, data in segments.items() if any(data[:8])}


def take_over(swap: Swap, master: Driver, promoted: Driver) -> int:
    """Throws the master away and goes on without it. Returns where the slave's log starts."""
    assert log_of(master.store) == log_of(swap.store), "the logs differ"
    shutil.rmtree(master.store)
    swap.put(promoted, 100)
    return int(of_kind(swap.agree(), "log")[0]["min_offset"])


def replicate(swap: Swap, leader: Driver, follower: Driver, expired_segments: int) -> None:
    """An empty slave gets the retained log, both sides restart, and the slave takes over."""
    port = free_port()
    master = as_master(leader, port)
    alone = replace(leader, store=master.store)
    swap.put(alone, 700)
    if expired_segments and isinstance(alone, Ringstore):
        alone.delete("--before", expired_segments * SEGMENT_BYTES)
    elif expired_segments:
        alone.run("expire", expired_segments)
    with master_running(swap, master) as live, slave_running(follower, port):
        live.put(100)
    with slave_running(follower, port):
        for _ in range(2):
            with master_running(swap, master) as live:
                live.put(100)
                live.put(100)
    assert take_over(swap, master, follower) == expired_segments * SEGMENT_BYTES


def follow_java(swap: Swap) -> None:
    replicate(swap, swap.java, swap.ours, 0)


def follow_java_after_expiry(swap: Swap) -> None:
    replicate(swap, swap.java, swap.ours, 2)


def lead_java(swap: Swap) -> None:
    replicate(swap, swap.ours, swap.java, 2)


def behind_java(swap: Swap) -> None:
    """A slave that RocketMQ's retention has passed says so, and `reseed` mends it."""
    port = free_port()
    master = as_master(swap.java, port)
    with master_running(swap, master) as live, slave_running(swap.ours, port):
        live.put(50)
    alone = replace(swap.java, store=master.store)
    swap.put(alone, 700)
    alone.run("expire", 2)
    with master_running(swap, master) as live:
        with slave_running(swap.ours, port):
            while "ringstore reseed" not in swap.store.with_name("slave.log").read_text():
                time.sleep(0.1)
        subprocess.run([os.environ["RINGSTORE"], "reseed", swap.store], check=True)
        with slave_running(swap.ours, port):
            live.put(100)
    assert take_over(swap, master, swap.ours) == 2 * SEGMENT_BYTES
