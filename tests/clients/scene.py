"""What a scenario works with: one client library, one broker, and names of its own."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agents import CLIENTS, GO, NEW, Agent, Handle, Json, Refused, wait_for
from jvm import Settings
from mail import mail
from servers import CLUSTER, RINGSTORE, ROCKETMQ, Broker, Server
from stage import ADMIN, APPLICATION, Stage

_NUMBERS = itertools.count()


class Scene:
    def __init__(
        self, stage: Stage, client: str, broker: Broker, barrier: threading.Barrier
    ) -> None:
        self.stage = stage
        self.client = client
        self.agent: Agent = stage.agent(client)
        self.broker = broker
        self.clients_in_step = barrier.parties
        self._barrier = barrier
        self._handles: list[Handle] = []
        self._servers: list[Server] = []
        self._operator: Handle | None = None

    def name(self, prefix: str) -> str:
        return f"{prefix}-{self.client.replace('.', '')}-{next(_NUMBERS)}"

    def _options(self, credentials: Json) -> Json:
        place = {"name_server": self.broker.name_server, "broker": self.broker.name}
        return {
            **place,
            "cluster": CLUSTER,
            **(credentials if self.stage.guards(self.broker) else {}),
        }

    def open(self, kind: str, agent: Agent | None = None, /, **options: object) -> Handle:
        given = {**self._options(APPLICATION), "group": self.name("group"), **options}
        self._handles.append(handle := (agent or self.agent).open(kind, given))
        return handle

    def producer(self, **options: object) -> Handle:
        return self.open("producer", None, **options)

    def consumer(self, topic: str, **options: object) -> Handle:
        return self.open("push", None, topic=topic, **options)

    @property
    def operator(self) -> Handle:
        """Creates topics and asks for offsets, which only the Java clients can."""
        if not self._operator:
            agent = self.stage.agent(NEW if self.client == GO else self.client)
            self._operator = self.open("producer", agent, **self._options(ADMIN))
        return self._operator

    def topic(self, queues: int = 1, name: str | None = None) -> str:
        topic = name or self.name("topic")

        def create() -> object:
            self.operator.call("create_topic", topic=topic, queues=queues)
            return self.queues(topic)

        wait_for(f"a route to {topic}", create)
        return topic

    def queues(self, topic: str) -> list[tuple[str, int]]:
        return sorted((name, queue) for name, queue in self.operator.call("queues", topic=topic))

    def ends(self, topic: str) -> list[int]:
        return [
            self.operator.call("bounds", topic=topic, broker=broker, queue=queue)[1]
            for broker, queue in self.queues(topic)
        ]

    def committed(self, topic: str, group: str) -> list[int]:
        return [
            self.operator.call("committed", topic=topic, group=group, broker=broker, queue=queue)
            for broker, queue in self.queues(topic)
        ]

    def wait_for_commits(self, topic: str, group: str) -> None:
        wait_for("the group's offsets", lambda: self.committed(topic, group) == self.ends(topic))

    def send_to_each_queue(self, producer: Handle, topic: str, count: int = 1) -> list[Json]:
        sent = []
        for broker, queue in self.queues(topic):
            messages = [mail(topic) for _ in range(count)]
            producer.send(messages, broker=broker, queue=queue)
            sent += messages
        return sent

    def retrying_consumer(self, topic: str, **options: object) -> Handle:
        """A consumer that reads its group's retry topic from the start."""
        group = self.name("group")
        if self.client == GO:
            # Its first heartbeat creates that topic, but it looks again only after 30 s.
            self.topic(name=f"%RETRY%{group}")
        return self.consumer(topic, group=group, **options)

    def mqadmin(self, command: str, *arguments: object, credentials: Json = ADMIN) -> str:
        return self.stage.mqadmin(self.broker, credentials, command, *arguments)

    def add_broker(self, kind: str, settings: Settings) -> Broker:
        self._servers.append(broker := self.stage.broker(kind, settings, kind))
        return broker

    def together(self, action: Callable[[], object]) -> None:
        """Acts once, when the scenario has got here with every client."""
        if self._barrier.wait() == 0:
            action()
        self._barrier.wait()

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._barrier.abort()
            raise
        finally:
            for handle in self._handles:
                with contextlib.suppress(Refused, OSError):
                    handle.stop()
            for server in self._servers:
                server.kill()


Play = Callable[[Scene], None]


CASES: dict[str, tuple[Play, Case]] = {}


@dataclass(frozen=True)
class Case:
    """Decorates a scenario. By default it runs on common brokers, with and without credentials.

    With `settings` it has a broker of its own, which it may stop, and its clients keep in step.
    """

    clients: tuple[str, ...] = CLIENTS
    brokers: tuple[str, ...] = (RINGSTORE, ROCKETMQ)
    credentials: tuple[bool, ...] | None = None
    settings: Settings | None = None
    started: bool = True
    real_name_server: bool = False

    def __call__(self, play: Play) -> None:
        CASES[play.__name__] = (play, self)

    def modes(self) -> tuple[bool, ...]:
        return self.credentials or ((False, True) if self.settings is None else (False,))
