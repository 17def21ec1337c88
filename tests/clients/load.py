"""Synchronous sends from several threads, which go on while brokers come and go."""

import contextlib
import threading
import time

from agents import NEW, Handle, Json, Refused, wait_for
from mail import mail
from scene import Scene

THREADS = 8


class Load:
    def __init__(self, producer: Handle, topic: str) -> None:
        self._producer = producer
        self._topic = topic
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._send) for _ in range(THREADS)]
        self.acknowledged: list[tuple[Json, Json]] = []

    def __enter__(self) -> Load:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _send(self) -> None:
        while not self._done.is_set():
            messages = [mail(self._topic, bytes(1000)) for _ in range(5)]
            stored = []
            with contextlib.suppress(Refused, TimeoutError):
                pairs = zip(messages, self._producer.try_send(messages), strict=True)
                stored = [pair for pair in pairs if pair[1].get("status") == "SEND_OK"]
            self.acknowledged += stored
            # A broker is starting, and needs the processor.
            time.sleep(0.02 if stored else 0.5)

    def messages(self) -> list[Json]:
        return [message for message, _ in self.acknowledged]

    def wait_for_more(self, count: int) -> None:
        goal = len(self.acknowledged) + count
        wait_for(f"{count} more receipts", lambda: len(self.acknowledged) >= goal)

    def check_stored(self, scene: Scene) -> None:
        """Each message that got `SEND_OK` is at the place that its receipt names."""
        stored: dict[tuple[str, int, int], str] = {}
        reader = scene.open("reader", scene.stage.agent(NEW), topic=self._topic)
        for broker, queue in scene.queues(self._topic):
            offset = 0
            while messages := (
                page := reader.call("pull", broker=broker, queue=queue, offset=offset)
            )["messages"]:
                stored |= {(broker, queue, one["queue_offset"]): one["body"] for one in messages}
                offset = page["next"]
        for message, receipt in self.acknowledged:
            place = (receipt["broker"], receipt["queue"], receipt["queue_offset"])
            assert stored.get(place) == message["body"], f"lost: {receipt}"
