"""On `simpleSystemBase`, its fastest base: the others give every actor a process."""

from thespian.actors import Actor, ActorAddress, ActorSystem

from benchmarks.measuring import Figures, answer, keys_for, throughput_in_rounds


class Counter(Actor):
    count = 0

    def receiveMessage(self, message: object, sender: ActorAddress) -> None:  # noqa: N802
        if isinstance(message, tuple):
            self.count += 1
            self.send(sender, answer(message[0], self.count, message[1]))


def run(keys: int, asks: int) -> Figures:
    system = ActorSystem("simpleSystemBase")
    actors = {key: system.createActor(Counter) for key in keys_for(keys)}

    def ask_all(names: list[str], text: str) -> list[object]:
        return [system.ask(actors[key], (key, text), 60) for key in names]

    try:
        return throughput_in_rounds(ask_all, keys, asks)
    finally:
        system.shutdown()
