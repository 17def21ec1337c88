"""One directory that ringstore and RocketMQ take turns on, and what was acknowledged in it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from driver import Driver, check_account, from_jsonl, to_jsonl
from make_fixtures import BROKER_CONF
from messages import SHARED_KEYS, TAGS, Json, body_of, generate

JAVA_ONLY_FIELDS = ("batch", "codec", "store_host", "delay_level")
SHARED_FIELDS = ("topic", "queue", "queue_offset", "log_offset", "id", "born_ms", "stored_ms")


@dataclass(frozen=True)
class Ringstore(Driver):
    """The ringstore command, called as the Java driver is."""

    def command(self, name: str, *operands: object) -> list[str]:
        jsonl = ("--format", "jsonl")
        extra = {"put": (*jsonl, "--receipts"), "get": jsonl, "find": jsonl, "dump": ()}
        words = (name, self.store, *operands, *extra.get(name, ("--json",)), *self.options)
        return [os.environ["RINGSTORE"], *map(str, words)]

    def delete(self, *operands: object) -> None:
        words = (os.environ["RINGSTORE"], "delete", self.store, *operands)
        subprocess.run([str(word) for word in words], stdout=subprocess.DEVNULL, check=True)


def setting(driver: Driver, *pairs: str) -> Driver:
    words = (word for pair in pairs for word in ("--set", pair))
    return replace(driver, options=(*driver.options, *words))


def attempt(driver: Driver, name: str) -> subprocess.CompletedProcess[bytes]:
    """Runs a command that may fail, with no input."""
    return subprocess.run(driver.command(name), input=b"", capture_output=True, check=False)


def of_kind(account: list[Json], *kinds: str) -> list[Json]:
    return [line for line in account if line["kind"] in kinds]


def essence(message: Json) -> Json:
    """What both sides print of a message, in one spelling."""
    properties = {k: v for k, v in message["properties"].items() if k != "__CRC32#"}
    return {name: message[name] for name in (*SHARED_FIELDS, "tag", "keys")} | {
        "body": body_of(message),
        "properties": properties,
        "flag": message.get("flag", 0),
        "reconsume_times": message.get("reconsume_times", 0),
    }


def assert_same(ours: list[Json], theirs: list[Json], what: str) -> None:
    for our, their in zip(ours, theirs, strict=False):
        assert essence(our) == essence(their), f"{what}: we read {our}, RocketMQ {their}"
    assert len(ours) == len(theirs), f"{what}: we read {len(ours)}, RocketMQ {len(theirs)}"


class Swap:
    def __init__(self, version: str, root: Path, seed: int) -> None:
        (root / "broker.conf").write_text(BROKER_CONF)
        options = ("-c", str(root / "broker.conf"))
        self.store = root / "store"
        self.java = Driver(version, self.store, options)
        self.ours = Ringstore(version, self.store, options)
        self.seed = seed * 1000
        self.acknowledged: list[tuple[Json, Json]] = []
        # Records that RocketMQ finds in the log and that ringstore must not show.
        self.hidden: set[int] = set()
        # The (topic, queue, queue offset) of each message that a repair has given up.
        self.lost: set[tuple[str, int, int]] = set()
        self.compared = 0

    def messages(self, writer: Driver, count: int) -> list[Json]:
        self.seed += 1
        messages = generate(self.seed, count, long_topics=self.java.version != "4.9.8")
        if isinstance(writer, Ringstore):
            return [{k: v for k, v in it.items() if k not in JAVA_ONLY_FIELDS} for it in messages]
        return messages

    def put(self, writer: Driver, count: int, *, kill: bool = False) -> None:
        messages = self.messages(writer, count)
        receipts = writer.put_and_kill(messages, count - 30) if kill else writer.put(messages)
        self.acknowledged += zip(messages, receipts, strict=not kill)

    @contextmanager
    def live(self, writer: Driver) -> Iterator[Live]:
        pipe = subprocess.PIPE
        with subprocess.Popen(writer.command("put"), stdin=pipe, stdout=pipe) as process:
            yield Live(self, writer, process)
        assert process.returncode == 0, "the writer failed"

    def agree(self, java: Driver | None = None) -> list[Json]:
        """Each side reads the directory as it is now. Returns RocketMQ's account."""
        copy = shutil.copytree(self.store, self.store.with_name("copy"))
        read = attempt(replace(java or self.java, store=copy), "read")
        shutil.rmtree(copy)
        assert read.returncode == (1 if self.lost else 0), read.stderr.decode()
        account = from_jsonl(read.stdout)
        faults = {(f["topic"], f["queue"], f["queue_offset"]) for f in of_kind(account, "fault")}
        assert faults == self.lost, f"RocketMQ misses {faults ^ self.lost}"
        check_account(account, self.acknowledged)

        # Reading needs no sizes.
        reader = replace(self.ours, options=())
        reader.run("verify")
        self._compare_messages(reader, account)
        self._compare_look_ups(reader, account)
        self._compare_offsets(reader, account)
        return account

    def _compare_messages(self, reader: Driver, account: list[Json]) -> None:
        records = sorted(of_kind(account, "message", "unqueued"), key=lambda it: it["log_offset"])
        shown = [
            record
            for record in records
            if record["log_offset"] not in self.hidden
            and record["topic"] != "!"
            and "RINGSTORE_DELETE_TOPIC" not in record["properties"]
        ]
        assert_same(reader.run("dump"), shown, "the log")
        queued = of_kind(account, "message")
        for topic in {message["topic"] for message in queued}:
            theirs = [message for message in queued if message["topic"] == topic]
            assert_same(reader.run("get", "-t", topic), theirs, topic)
        self.compared += len(shown)

    def _compare_look_ups(self, reader: Driver, account: list[Json]) -> None:
        for tag in TAGS:
            found = reader.run("get", "-t", "orders", "--tag", tag)
            assert [(message["queue"], message["queue_offset"]) for message in found] == [
                (line["queue"], offset)
                for line in of_kind(account, "tag")
                if (line["topic"], line["tag"]) == ("orders", tag)
                for offset in line["queue_offsets"]
            ], f"tag {tag}"
        # Each look-up is a process, so the keys that few messages have are sampled.
        keys = of_kind(account, "key")
        shared = [line for line in keys if line["key"] in SHARED_KEYS]
        for line in shared + keys[:: len(keys) // 15 + 1]:
            found = reader.run("find", "-t", line["topic"], "--key", line["key"])
            theirs = [offset for offset in line["log_offsets"] if offset not in self.hidden]
            assert [message["log_offset"] for message in found] == theirs, f"{line}: {found}"

    def _compare_offsets(self, reader: Driver, account: list[Json]) -> None:
        [stat] = reader.run("stat")
        [log] = of_kind(account, "log")
        assert (stat["log_start"], stat["log_end"]) == (log["min_offset"], log["max_offset"])
        queues = {
            (topic["topic"], queue["queue"], queue["first"], queue["end"])
            for topic in stat["topics"]
            for queue in topic["queues"]
        }
        fields: tuple[str, ...] = ("topic", "queue", "min_offset", "max_offset")
        theirs = {tuple(line[name] for name in fields) for line in of_kind(account, "queue")}
        assert queues == theirs, f"queues differ: {queues ^ theirs}"
        fields = ("group", "topic", "queue", "offset")
        committed = [line for line in stat["groups"] if line["offset"] is not None]
        assert sorted([line[name] for name in fields] for line in committed) == sorted(
            [line[name] for name in fields] for line in of_kind(account, "consumer_offset")
        ), "consumer offsets differ"


@dataclass
class Live:
    """A writer that stays open."""

    swap: Swap
    writer: Driver
    process: subprocess.Popen[bytes]

    def put(self, count: int) -> None:
        assert self.process.stdin and self.process.stdout
        messages = self.swap.messages(self.writer, count)
        self.process.stdin.write(to_jsonl(messages))
        self.process.stdin.flush()
        receipts = from_jsonl(b"".join(self.process.stdout.readline() for _ in messages))
        self.swap.acknowledged += zip(messages, receipts, strict=True)
