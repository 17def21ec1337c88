"""The rows of the comparison, as rows.toml and brokers.toml describe them."""

import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OURS = "ringstore"


@dataclass(frozen=True)
class Side:
    """One contender in a row, with each of its set-ups as a full list of arguments."""

    name: str
    program: str
    setups: dict[str, list[str]]


@dataclass(frozen=True)
class Target:
    """A bound on one of our figures divided by the best of other sides', or by a limit."""

    versus: list[str] = field(default_factory=list)
    limit: float | None = None
    figure: str = "messages_per_sec"
    their_figure: str | None = None
    their_name: str = "alone"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def more_is_better(self) -> bool:
        return self.at_least is not None

    def is_met_by(self, ratio: float) -> bool:
        return (self.at_least or 0) <= ratio <= (self.at_most or float("inf"))


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    sides: list[Side]
    targets: list[Target]
    either: bool
    one_core: bool

    @property
    def is_for_brokers(self) -> bool:
        return self.sides[0].program.startswith("serve")

    @property
    def is_about_latency(self) -> bool:
        return any("_us." in target.figure for target in self.targets)

    def target_for(self, side: str) -> Target:
        """The target that ranks a side's set-ups."""
        fallback = self.targets[-1 if side.startswith("fio") else 0]
        return next((target for target in self.targets if side in target.versus), fallback)


def load() -> list[Row]:
    files = [Path(__file__).with_name(name) for name in ("rows.toml", "brokers.toml")]
    tables = [tomllib.loads(file.read_text()) for file in files]
    return [_row(name, row, table) for table in tables for name, row in table["rows"].items()]


def _row(name: str, row: dict[str, Any], table: dict[str, Any]) -> Row:
    specs = [{"name": OURS, "program": row.get("program", OURS)}, *row.get("sides", [])]
    sides = [_side(spec, row["options"], table) for spec in specs]
    targets = [Target(**target) for target in row["targets"]]
    either, one_core = row.get("either", False), row.get("one_core", False)
    return Row(name, row["title"], sides, targets, either, one_core)


def _side(spec: str | dict[str, Any], options: str, table: dict[str, Any]) -> Side:
    fields: dict[str, Any] = {"program": spec} if isinstance(spec, str) else spec
    program = fields["program"]
    setups = fields.get("setups", table["programs"][program].get("setups", [""]))
    setups = setups + [table["extras"][extra] for extra in fields.get("extras", [])]
    shared = [] if program.startswith("fio") else shlex.split(options)
    own = shlex.split(fields.get("options", ""))
    for flag, value in zip(own[::2], own[1::2], strict=True):
        shared[shared.index(flag) + 1] = value
    arguments = {" ".join(setup.split()): shared + shlex.split(setup) for setup in setups}
    return Side(fields.get("name", program), program, arguments)
