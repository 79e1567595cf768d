"""A thread for each actor. A thread waits by sleeping, which lets the other threads run."""

import time

import pykka

from benchmarks.measuring import Figures, IdAndText, answer, keys_for, new_id, throughput_in_rounds


class Counter(pykka.ThreadingActor):
    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.count = 0

    def on_receive(self, message: IdAndText) -> str:
        time.sleep(0)
        self.count += 1
        return answer(self.key, self.count, message[1])


def run(keys: int, asks: int) -> Figures:
    actors = {key: Counter.start(key) for key in keys_for(keys)}

    def ask_all(names: list[str], text: str) -> list[object]:
        replies = [actors[key].ask((new_id(), text), block=False) for key in names]
        return list(pykka.get_all(replies))

    try:
        return throughput_in_rounds(ask_all, keys, asks)
    finally:
        pykka.ActorRegistry.stop_all()
