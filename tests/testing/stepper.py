"""Steps a simulation from synchronous code. Between steps its loop stands still."""

import queue
import threading

from smarthole_actors.testing import open_simulation, run_in_virtual_time


class Stepper:
    def __init__(self, loop, settings, **parts):
        self._orders, self._results = queue.SimpleQueue(), queue.SimpleQueue()

        async def serve():
            async with open_simulation(settings, **parts) as self.simulation:
                self._results.put((None, None))
                while (order := self._orders.get()) is not None:
                    result = await order(self.simulation)
                    await self.simulation.advance()
                    self._results.put((result, None))

        def run():
            try:
                self._results.put((run_in_virtual_time(serve, loop=loop), None))
            except BaseException as error:
                self._results.put((None, error))

        self._broken = False
        threading.Thread(target=run, daemon=True).start()
        self._result()

    def do(self, order):
        self._orders.put(order)
        return self._result()

    def finish(self):
        """Returns whether the simulation got to its normal end."""
        return not self._broken and self.do(None) is None

    def _result(self):
        result, error = self._results.get()
        if error is not None:
            self._broken = True
            raise error
        return result
