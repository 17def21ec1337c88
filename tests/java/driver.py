"""Calls scripts/java-driver, and compares its account of a store with what was put."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from messages import SCHEDULE_TOPIC, Json, body_of

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "java-driver"
VERSIONS = ["5.5.1", "4.9.8"]


def to_jsonl(objects: Iterable[Json]) -> bytes:
    lines = (json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in objects)
    return "".join(line + "\n" for line in lines).encode()


def from_jsonl(data: bytes) -> list[Json]:
    return [json.loads(line) for line in data.splitlines()]


@dataclass(frozen=True)
class Driver:
    """One RocketMQ release on one directory. `options` are `-c` and `--set` arguments."""

    version: str
    store: Path
    options: tuple[str, ...] = ()

    def command(self, name: str, *operands: object) -> list[str]:
        words = (SCRIPT, self.version, name, self.store, *operands, *self.options)
        return [str(word) for word in words]

    def run(self, name: str, *operands: object, stdin: bytes = b"") -> list[Json]:
        command = self.command(name, *operands)
        done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True)
        return from_jsonl(done.stdout)

    def put(self, messages: list[Json]) -> list[Json]:
        return self.run("put", stdin=to_jsonl(messages))

    def put_and_kill(self, messages: list[Json], receipts_min: int) -> list[Json]:
        """Sends SIGKILL once that many receipts are in, and returns all that were printed."""
        pipe = subprocess.PIPE
        with subprocess.Popen(self.command("put"), stdin=pipe, stdout=pipe) as writer:
            assert writer.stdin and writer.stdout
            lines: list[bytes] = []
            try:
                for sent, message in enumerate(messages, 1):
                    writer.stdin.write(to_jsonl([message]))
                    writer.stdin.flush()
                    if message.get("batch") != "more":
                        due = min(sent, receipts_min) - len(lines)
                        lines += [writer.stdout.readline() for _ in range(due)]
            finally:
                writer.kill()
            lines += writer.stdout.readlines()
        receipts = from_jsonl(b"".join(line for line in lines if line.endswith(b"\n")))
        assert len(receipts) >= receipts_min, "the writer ended early"
        return receipts


def check_account(account: list[Json], acknowledged: Iterable[tuple[Json, Json]]) -> None:
    """Asserts that `read` served each unexpired (message, receipt), by queue, tag and key."""
    lines: defaultdict[str, list[Json]] = defaultdict(list)
    for line in account:
        lines[line["kind"]].append(line)
    records = {line["log_offset"]: line for line in lines["message"] + lines["unqueued"]}
    by_key = {(line["topic"], line["key"]): line["log_offsets"] for line in lines["key"]}
    by_tag = {
        (line["topic"], line["queue"], line["tag"]): line["queue_offsets"] for line in lines["tag"]
    }
    for message, receipt in acknowledged:
        if receipt["log_offset"] < lines["log"][0]["min_offset"]:
            continue
        record = records.get(receipt["log_offset"])
        assert record, f"lost: {receipt}"
        _check_record(record, message, receipt)
        topic, properties = record["topic"], record["properties"]
        if message.get("transaction") != "rollback":
            unique = [properties["UNIQ_KEY"]] if "UNIQ_KEY" in properties else []
            for key in record["keys"] + unique:
                assert record["log_offset"] in by_key[topic, key], f"key {key} misses {receipt}"
        if record["kind"] == "message" and record["tag"] and topic != SCHEDULE_TOPIC:
            offsets = by_tag[topic, record["queue"], record["tag"]]
            assert record["queue_offset"] in offsets, f"the tag filter misses {receipt}"


def _check_record(record: Json, message: Json, receipt: Json) -> None:
    queued = message.get("transaction") not in ("prepared", "rollback")
    wanted = receipt | {
        "kind": "message" if queued else "unqueued",
        "tag": message.get("tag"),
        "keys": message.get("keys", []),
    }
    for name in ("flag", "born_ms", "codec", "reconsume_times"):
        if name in message:
            wanted[name] = message[name]
    for name, value in wanted.items():
        assert record.get(name) == value, f"{name} is {record.get(name)}, not {value}: {receipt}"
    assert body_of(record) == body_of(message), f"body differs: {receipt}"
    put_properties = message.get("properties", {}).items()
    assert put_properties <= record["properties"].items(), f"properties differ: {receipt}"
