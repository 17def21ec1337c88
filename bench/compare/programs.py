"""Running one contender once. Each gives figures in the form of `ringstore bench --json`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import brokers
from process import RINGSTORE, ROOT, Figures, bench_figures, json_output, output

PEERS = ROOT / "bench/peers/run"
FIO_FILE_BYTES = 3 << 30
SETTLE_SECONDS = 0.5
# The kernel reports free pages every two seconds, for as long as it has any.
REPORTING_SECONDS = 2.5
REPORTING_WAITS_MAX = 24


def build(programs: set[str]) -> None:
    """Builds everything first, so that no compiler runs between measurements."""
    command = ["cargo", "build", "--quiet", "--release", "--locked", "--target-dir", "target"]
    subprocess.run(command, cwd=ROOT, check=True)
    own = {"ringstore", "verify", *brokers.PROGRAMS}
    for peer in sorted(name for name in programs - own if "fio" not in name):
        subprocess.run([PEERS, peer, "--help"], stdout=subprocess.DEVNULL, check=False)


def _page_reports() -> list[str]:
    lines = Path("/proc/interrupts").read_text().splitlines()
    return [line for line in lines if line.endswith("reporting_vq")]


def await_page_reports() -> None:
    """A virtual machine may hand the last contender's memory back to its host, which stalls the
    disk for tens of milliseconds at a time. That would decide the next one's tail latency."""
    for _ in range(REPORTING_WAITS_MAX if _page_reports() else 0):
        before = _page_reports()
        time.sleep(REPORTING_SECONDS)
        if _page_reports() == before:
            return


def run(program: str, arguments: list[str], disk: Path) -> Figures:
    with tempfile.TemporaryDirectory(dir=disk, prefix="compare-") as scratch:
        # The last contender's dirty pages and freed blocks must not land on this one's clock.
        os.sync()
        time.sleep(SETTLE_SECONDS)
        match program:
            case "ringstore":
                return _bench(scratch, arguments)
            case "verify":
                return _verify(scratch, arguments)
            case _ if program.startswith("fio"):
                return _fio(scratch, program.rpartition("-")[2], arguments)
            case _ if program in brokers.PROGRAMS:
                return brokers.run(program, arguments, disk)
            case _:
                if "--filled" in arguments:
                    _fill_with_keys(scratch, arguments)
                return json_output([PEERS, program, scratch, *arguments])


def _bench(scratch: str, arguments: list[str]) -> Figures:
    # Peers delete nothing while they run, so neither do we unless the row says so.
    cap = [] if "--max-disk" in arguments else ["--max-disk", "28GiB"]
    return bench_figures([scratch, "--no-ceiling", *cap, *arguments])


def _fill_with_keys(scratch: str, arguments: list[str]) -> None:
    """Makes a peer's store in seconds, where it would take minutes. The files are the same."""
    flags = ["--flush", "--size", "--in-flight", "--messages", "--queues"]
    shared = [word for flag in flags for word in (flag, arguments[arguments.index(flag) + 1])]
    _bench(scratch, ["--keep", "--keys", "--no-check", *shared])


def _verify(scratch: str, arguments: list[str]) -> Figures:
    filled = _bench(scratch, ["--keep", "--no-check", *arguments])
    for path in Path(scratch).rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    output([RINGSTORE, "verify", scratch])
    seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "log_bytes_per_sec": filled["log_bytes_per_sec"] * filled["seconds"] / seconds,
    }


def _fio(scratch: str, direction: str, arguments: list[str]) -> Figures:
    """One pass over a new, preallocated file, as the log makes. A file to read is written first."""
    fio = [
        "fio",
        "--name=ceiling",
        f"--directory={scratch}",
        f"--size={FIO_FILE_BYTES}",
        "--direct=1",
    ]
    fio += ["--ioengine=io_uring", "--output-format=json", "--end_fsync=1"]
    if direction == "read":
        output([*fio, "--rw=write", "--bs=1M", "--iodepth=8"])
    job = json_output([*fio, f"--rw={direction}", *arguments])["jobs"][0]
    moved = job[direction]
    return {"log_bytes_per_sec": moved["bw_bytes"], "messages_per_sec": moved["iops"]}
