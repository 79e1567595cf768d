"""What the runtime should do, written from its promises alone. Times are whole microseconds."""

from dataclasses import dataclass, field

SECOND = 1_000_000
IDLE, TURN_TIMEOUT, MERGE, TICK = 60 * SECOND, 100 * SECOND, 2 * SECOND, 1_000
MAILBOX = 64


@dataclass
class Letter:
    id: str
    text: str
    at: int
    runs: int = 0
    stopped: str | None = None


@dataclass
class Chat:
    """One key. `log` holds ("message", id), (status, ids, time) and (reason, time)."""

    policy: str
    log: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    seen: set = field(default_factory=set)
    queue: list = field(default_factory=list)  # Letters, and the time of each call to `end`.
    hand: list = field(default_factory=list)
    gather_until: int | None = None
    began: int | None = None
    busy_until: int | None = None
    open: bool = False
    deadline: int | None = None

    def unanswered(self):
        return self.hand + [item for item in self.queue if isinstance(item, Letter)]

    def send(self, id_, text, now):
        """Returns what the sender is told."""
        if id_ in self.seen:
            return "duplicate"
        if self.policy == "reject" and self.unanswered():
            return "refused"
        if self.policy == "interrupt":
            for letter in self.unanswered():
                letter.stopped = letter.stopped or "interrupted"
        self.seen.add(id_)
        self.queue.append(Letter(id_, text, now))
        return "accepted"

    def cancel(self):
        for letter in self.unanswered()[:1]:
            letter.stopped = letter.stopped or "cancelled"

    def crash(self):
        self.queue = self.unanswered()
        self.hand, self.began, self.busy_until, self.gather_until = [], None, None, None
        for letter in self.queue:
            letter.stopped = None

    def pass_time(self, now, until):
        while True:
            while self.step(now):
                pass
            timers = [self.gather_until, self.busy_until]
            if not self.hand and self.deadline is not None:
                timers.append(self.deadline + TICK)
            now = min([timer for timer in timers if timer is not None], default=until + 1)
            if now > until:
                return

    def step(self, now):
        if self.began is not None:
            return self.try_to_finish(now)
        if self.hand:
            return self.try_to_begin(now)
        if self.queue:
            item = self.queue.pop(0)
            if isinstance(item, Letter):
                self.hand = [item]
            elif self.open and item <= self.deadline:
                self.close("explicit", now)
            elif self.open:
                self.close("idle", self.deadline)
            return True
        if self.open and now >= self.deadline + TICK:
            self.close("idle", self.deadline)
        return False

    def try_to_begin(self, now):
        first = self.hand[0]
        if not first.stopped and self.gather_until is not None and now < self.gather_until:
            return False
        while self.queue and isinstance(self.queue[0], Letter) and not first.stopped:
            if not (self.queue[0].runs if first.runs else self.policy == "merge"):
                break
            self.hand.append(self.queue.pop(0))
        if self.policy == "merge" and not first.runs and not first.stopped:
            self.gather_until = min(self.hand[-1].at + MERGE, first.at + 10 * MERGE)
            if now < self.gather_until:
                return False
        if self.open and not first.runs and first.at > self.deadline:
            self.close("idle", self.deadline)
        if not first.runs:
            self.log += [("message", letter.id) for letter in self.hand]
        for letter in self.hand:
            letter.runs += 1
        if not first.stopped and first.runs <= 3:
            self.runs.append((self.ids(), first.runs))
        words = " ".join(letter.text for letter in self.hand).split()
        words = words[: words.index("fail")] if "fail" in words else words
        length = sum(int(word[6:]) * SECOND for word in words if word.startswith("sleep:"))
        self.open, self.gather_until, self.began = True, None, now
        self.busy_until = now + min(length, TURN_TIMEOUT)
        return True

    def try_to_finish(self, now):
        first, text = self.hand[0], " ".join(letter.text for letter in self.hand)
        if first.runs > 3 and not first.stopped:
            status = "failed"
        elif first.stopped:
            status = first.stopped
        elif now < self.busy_until:
            return False
        else:
            status = "failed" if "fail" in text or now - self.began >= TURN_TIMEOUT else "complete"
        self.log.append((status, self.ids(), now))
        self.hand, self.began, self.busy_until, self.deadline = [], None, None, now + IDLE
        if status == "complete" and "bye" in text:
            self.close("explicit", now)
        return True

    def ids(self):
        return tuple(letter.id for letter in self.hand)

    def close(self, reason, at):
        self.log.append((reason, at))
        self.open, self.deadline = False, None
