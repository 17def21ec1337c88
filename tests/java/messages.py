"""Seeded message objects that reach the corners of RocketMQ's format."""

import base64
import random
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

SCHEDULE_TOPIC = "SCHEDULE_TOPIC_XXXX"
HALF_TOPIC = "RMQ_SYS_TRANS_HALF_TOPIC"
LONG_RETRY_TOPIC = "%RETRY%" + "long-group-" * 14
# "Aa" and "BB" share a hash, "refund" has a negative one, and the emoji is a surrogate pair.
TAGS = ["paid", "refund", "Aa", "BB", "größe", "订单", "😀"]
SHARED_KEYS = ["Aa", "BB", "customer-7", "clé", "键", "🔑"]
CODECS = ["zlib", "lz4", "zstd"]
WORDS = ["ring", "store", "queue", "offset", "naïve", "消息", '"quoted"', "line\nbreak"]

# The first of these can be said in a plain message object; the second need the Java driver.
PORTABLE_KINDS = ["plain", "bare", "empty", "binary", "large", "many_keys"]
DRIVER_KINDS = ["batch", *CODECS, "ipv6", "retry", "delayed", "transaction", "half"]


def generate(
    seed: int, count: int, *, portable: bool = False, long_topics: bool = False
) -> list[Json]:
    """Returns `count` messages, or up to four more to finish a batch.

    `portable` keeps to the fields that `ringstore put --format jsonl` shares with the driver.
    `long_topics` adds version 2 records, which RocketMQ reads only from 5.1.0 on.
    Each seed has its own unique keys. A few hundred messages hold every kind.
    """
    kinds = PORTABLE_KINDS + ([] if portable else DRIVER_KINDS)
    kinds += ["long_topic"] * long_topics + ["plain"] * len(kinds)
    puts = _Source(seed, portable).puts(kinds)
    messages: list[Json] = []
    while len(messages) < count:
        messages += next(puts)
    return messages


def body_of(message: Json) -> bytes:
    """The body of a message object, whichever way it is spelled."""
    if "body_base64" in message:
        return base64.b64decode(message["body_base64"])
    return str(message["body"]).encode()


class _Source:
    def __init__(self, seed: int, portable: bool) -> None:
        self.random = random.Random(seed)
        self.seed = seed
        self.portable = portable
        self.serial = 0

    def puts(self, kinds: list[str]) -> Iterator[list[Json]]:
        while True:
            for kind in self.random.sample(kinds, len(kinds)):
                yield self.put(kind)

    def put(self, kind: str) -> list[Json]:
        match kind:
            case "batch":
                return self.batch()
            case "transaction":
                types = ["prepared", "commit", "rollback"]
                return [self.plain() | {"transaction": name} for name in types]
            case _:
                return [self.single(kind)]

    def batch(self) -> list[Json]:
        messages = [self.plain() for _ in range(self.random.randint(1, 5))]
        shared = {name: messages[0][name] for name in ("topic", "queue", "born_ms")}
        for message in messages:
            message |= shared | {"batch": "last" if message is messages[-1] else "more"}
        return messages

    def single(self, kind: str) -> Json:
        message = self.plain()
        match kind:
            case "bare":
                return {name: message[name] for name in ("topic", "queue", "body")}
            case "empty":
                message["body"] = ""
            case "binary":
                del message["body"]
                body = b"\xff\x00\x01\x02" + self.random.randbytes(self.random.randint(0, 40))
                message["body_base64"] = base64.b64encode(body).decode()
            case "large":
                message["body"] = self.text(8) * self.random.randint(60, 200)
            case "many_keys":
                message["keys"] += self.random.sample(SHARED_KEYS, 4) + message["keys"][:1]
            case "zlib" | "lz4" | "zstd":
                message |= {"codec": kind, "body": self.text(12) * 80}
            case "ipv6":
                born, store = {"born_host": "[2001:db8::7]:40000"}, {"store_host": "[::1]:10911"}
                message |= self.random.choice([born, store, born | store])
            case "retry":
                message["properties"]["RETRY_TOPIC"] = message["topic"]
                message |= {"topic": "%RETRY%billing", "queue": 0, "reconsume_times": 2}
            case "long_topic":
                message |= {"topic": LONG_RETRY_TOPIC, "queue": 0}
            case "delayed":
                message["delay_level"] = self.random.choice([1, 3, 18])
            case "half":
                message["properties"] |= {
                    "REAL_TOPIC": message["topic"],
                    "REAL_QID": str(message["queue"]),
                    "TRAN_MSG": "true",
                    "PGROUP": "checkout",
                }
                message |= {"topic": HALF_TOPIC, "queue": 0}
        return message

    def plain(self) -> Json:
        self.serial += 1
        # One busy queue, so that small runs fill several queue files.
        queues = [("orders", 0), ("orders", 1), ("orders", 3), ("audit_log-2", 0)]
        topic, queue = self.random.choices(queues, weights=[7, 1, 1, 1])[0]
        message: Json = {
            "topic": topic,
            "queue": queue,
            "body": f"{self.seed}/{self.serial} {self.text(self.random.randint(1, 6))}",
            "keys": [f"k{self.seed}-{self.serial}"],
            "properties": {"UNIQ_KEY": f"{self.seed:016X}{self.serial:016X}"},
        }
        if self.random.random() < 0.8:
            message["tag"] = self.random.choice(TAGS)
        if self.random.random() < 0.3:
            message["keys"].append(self.random.choice(SHARED_KEYS))
        if self.random.random() < 0.3:
            message["properties"]["région"] = self.random.choice(["eu west", "华东", "a=b"])
        if not self.portable:
            message["born_ms"] = 1_700_000_000_000 + self.serial
            message["flag"] = self.random.choice([0, 0, 0, 7, -1])
        return message

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(WORDS, k=words))
