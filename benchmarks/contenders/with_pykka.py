import pykka

from benchmarks.measuring import Figures, answer, keys_for, throughput_in_rounds


class Counter(pykka.ThreadingActor):
    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key
        self.count = 0

    def on_receive(self, message: str) -> str:
        self.count += 1
        return answer(self.key, self.count, message)


def run(keys: int, asks: int) -> Figures:
    actors = {key: Counter.start(key) for key in keys_for(keys)}

    def ask_all(names: list[str], text: str) -> list[object]:
        return list(pykka.get_all([actors[key].ask(text, block=False) for key in names]))

    try:
        return throughput_in_rounds(ask_all, keys, asks)
    finally:
        pykka.ActorRegistry.stop_all()
