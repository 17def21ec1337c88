"""RocketMQ's clients, each library in one process that many scenarios call at once."""

import itertools
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jvm

Json = dict[str, Any]

NEW, OLD, GO = "5.5.1", "4.9.8", "go"
JAVA = (NEW, OLD)
CLIENTS = (*JAVA, GO)
# The Go client's periods are fixed: it can take a 30 s heartbeat and a 20 s rebalance to recover.
PATIENCE_SECONDS = 75
JAVA_PERIODS = {
    "rocketmq.client.rebalance.waitInterval": 2000,
    "rocketmq.client.rebalance.lockInterval": 1000,
    "rocketmq.client.unlockDelayTimeMills": 500,
}


class Refused(Exception):
    """What the client threw, with the broker's response code or -1."""

    def __init__(self, reply: Json) -> None:
        super().__init__(reply["error"])
        self.code: int = reply["code"]


def wait_for[T](what: str, probe: Callable[[], T | None]) -> T:
    """Returns the first true result. A refusal counts as not yet."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    last: object = None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except Refused as refusal:
            last = refusal
        time.sleep(0.2)
    raise AssertionError(f"waited in vain for {what}" + (f": {last}" if last else ""))


def refusal_of[**P](action: Callable[P, object], *operands: P.args, **options: P.kwargs) -> Refused:
    try:
        result = action(*operands, **options)
    except Refused as refusal:
        return refusal
    raise AssertionError(f"not refused: {result}")


class Agent:
    def __init__(self, client: str, home: Path) -> None:
        self.client = client
        home.mkdir()
        self.log = home / "log"
        if client == GO:
            command = [str(jvm.SUITE / "target/go-agent")]
        else:
            command = jvm.command(client, "Agent", home, jvm.FRUGAL, JAVA_PERIODS)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "ROCKETMQ_GO_LOG_LEVEL": "warn",
        }
        pipe = subprocess.PIPE
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=environment, cwd=home
            )
        self._numbers = itertools.count()
        self._replies: dict[int, Future[Json]] = {}
        self._handles: dict[str, Handle] = {}
        self._writing = threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout
        for text in self._process.stdout:
            line = json.loads(text)
            if "call" in line:
                self._replies.pop(line["call"]).set_result(line)
            else:
                self._handles[line["handle"]].received.append(line["message"])
        for reply in list(self._replies.values()):
            reply.set_exception(EOFError(f"the {self.client} agent ended; see {self.log}"))

    def call(self, operation: str, request: Json) -> Any:  # noqa: ANN401
        assert self._process.stdin
        number = next(self._numbers)
        reply = self._replies[number] = Future()
        line = json.dumps({**request, "operation": operation, "call": number})
        with self._writing:
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()
        line_back = reply.result(PATIENCE_SECONDS)
        if "error" in line_back:
            raise Refused(line_back)
        return line_back.get("result")

    def open(self, kind: str, options: Json) -> Handle:
        name = f"{kind}-{self.client.replace('.', '')}-{next(self._numbers)}"
        handle = self._handles[name] = Handle(self, name, options)
        handle.call(kind)
        return handle

    def log_lines(self) -> list[str]:
        files = [self.log, *self.log.parent.glob("logs/*/*.log")]
        return [line for file in files for line in file.read_text(errors="replace").splitlines()]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Handle:
    """A producer or a consumer. Each call repeats the options that opened it."""

    def __init__(self, agent: Agent, name: str, options: Json) -> None:
        self.agent = agent
        self.name = name
        self.options = options
        self.received: list[Json] = []
        self._stopped = False

    def call(self, operation: str, **request: object) -> Any:  # noqa: ANN401
        return self.agent.call(operation, {**self.options, **request, "handle": self.name})

    def send(self, messages: list[Json], mode: str = "sync", **request: object) -> list[Json]:
        """Raises unless every message is stored, or for a oneway send handed over."""
        receipts = self.try_send(messages, mode, **request)
        for receipt in receipts:
            if "error" in receipt:
                raise Refused(receipt)
            assert receipt.get("status", "SEND_OK") == "SEND_OK", receipt
        return receipts

    def try_send(self, messages: list[Json], mode: str = "sync", **request: object) -> list[Json]:
        topic = messages[0]["topic"]
        return list(self.call("send", messages=messages, mode=mode, topic=topic, **request))

    def requests(self, *codes: int) -> int:
        """How many requests with these codes a Java client has sent or received."""
        counts = self.call("requests")
        return sum(counts.get(str(code), 0) for code in codes)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.call("stop")
