#!/usr/bin/env python3
"""Remakes tests/fixtures/rocketmq-*.tar.gz with real RocketMQ."""

import argparse
import shutil
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

from driver import VERSIONS, Driver, check_account, to_jsonl
from messages import Json, generate

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SEGMENT_BYTES = 65536
SEGMENTS_EXPIRED = 2
BROKER_CONF = f"""\
mappedFileSizeCommitLog={SEGMENT_BYTES}
mappedFileSizeConsumeQueue=2000
maxHashSlotNum=50
maxIndexNum=400
flushDiskType=SYNC_FLUSH
"""


def write_store(driver: Driver, seed: int, killed: bool) -> list[tuple[Json, Json]]:
    """Two runs of a writer with an expiry between them. Returns each message with its receipt."""
    long_topics = driver.version != "4.9.8"
    # This topic's only messages expire, which leaves a queue that is empty but not at offset 0.
    first: list[Json] = [{"topic": "expired", "queue": 0, "body": f"{n}"} for n in range(3)]
    first += generate(seed, 440, long_topics=long_topics)
    second = generate(seed + 1, 260, long_topics=long_topics)

    acknowledged = list(zip(first, driver.put(first), strict=True))
    driver.run("expire", SEGMENTS_EXPIRED)
    driver.run("topics", "orders=4", "audit_log-2=1", "expired=1", "%RETRY%billing=1")
    driver.run("commit", "billing", "orders", 0, 250, "billing", "orders", 1, 3)
    driver.run("commit", "audit", "expired", 0, 3)
    if killed:
        receipts = driver.put_and_kill(second, len(second) - 30)
    else:
        # Only the second run, and only in 5.x, so that one log has records with and without it.
        crc = ("--set", "enabledAppendPropCRC=true") if driver.version != "4.9.8" else ()
        receipts = replace(driver, options=driver.options + crc).put(second)
    return acknowledged + list(zip(second, receipts, strict=not killed))


def check_coverage(store: Path, killed: bool) -> None:
    assert (store / "abort").exists() == killed
    assert len(list((store / "index").iterdir())) > 1, "the index did not roll over"
    for folder in ("commitlog", "consumequeue/orders/0"):
        starts = sorted(int(path.name) for path in (store / folder).iterdir())
        assert len(starts) > 1, f"{folder} did not roll over"
        assert starts[0] > 0, f"nothing in {folder} expired"


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = int(member.mtime)
    return member


def make(version: str, killed: bool, seed: int, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "fixture")
        root.mkdir()
        (root / "broker.conf").write_text(BROKER_CONF)
        driver = Driver(version, root / "store", ("-c", str(root / "broker.conf")))
        acknowledged = write_store(driver, seed, killed)
        check_coverage(driver.store, killed)

        # Loading recovers the store, so the archive keeps the original and `read` gets a copy.
        copy = shutil.copytree(driver.store, Path(scratch, "copy"))
        account = replace(driver, store=copy).run("read")
        check_account(account, acknowledged)

        (root / "expected.jsonl").write_bytes(to_jsonl(account))
        (root / "receipts.jsonl").write_bytes(to_jsonl(receipt for _, receipt in acknowledged))
        with tarfile.open(archive, "w:gz") as tar:
            for path in sorted(root.iterdir()):
                tar.add(path, path.name, filter=anonymous)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=FIXTURES, metavar="DIR")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for version in VERSIONS:
        for ending in ("clean", "killed"):
            archive = arguments.output / f"rocketmq-{version}-{ending}.tar.gz"
            make(version, ending == "killed", arguments.seed, archive)
            print(f"{archive.name}: {archive.stat().st_size} bytes")


if __name__ == "__main__":
    main()
