"""What the runtime should do, as a plain model with no tasks. Times are whole microseconds.

A message's words say what its turn does: `sleep:N`, `fail`, `bye`, `think` (calls the model),
`step`, `remind` (sets the timer) and `ask` (for an approval). A complete turn adds 1 to the state.
"""

from dataclasses import dataclass, field

SECOND = 1_000_000
IDLE, TURN_TIMEOUT, MERGE, TICK = 60 * SECOND, 100 * SECOND, 2 * SECOND, 1_000
# These are odd, so that they do not meet other events, where either order would be right.
REMIND, APPROVAL, GRACE = 11_000_337, 150_000_173, 12_000_505
LONGEST_RETRY_PAUSE = 300 * SECOND
MAILBOX = 64


@dataclass(eq=False)
class Letter:
    """The `id` is "timer" or "decision" if no user wrote it."""

    id: str
    text: str
    at: int
    verdict: tuple | None = None  # The approval's expiry, and "approved" or "denied".
    runs: int = 0
    stopped: str | None = None
    company: int | None = None  # How many suspects may run beside each other while it does.
    crashes: int = 0
    stepped: bool = False

    @property
    def from_user(self):
        return self.id not in ("timer", "decision")


@dataclass(eq=False)
class Timer:
    due: int
    text: str
    unless_message: bool


@dataclass
class Chat:
    """One key. `log` holds ("message", id), (status, ids, time), (reason, time) and the like."""

    world: "World"
    log: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    state: int = 0
    seen: set = field(default_factory=set)
    queue: list = field(default_factory=list)  # Letters, due timers, and the time of each `end`.
    hand: list = field(default_factory=list)
    timer: Timer | None = None
    alarms: list = field(default_factory=list)  # A dropped timer still takes its place in line.
    approval: int | None = None  # When the one that waits expires.
    gather_until: int | None = None
    began: int | None = None
    busy_until: int | None = None
    fails: bool = False
    open: bool = False
    deadline: int | None = None
    left: bool = False  # Its mail waits for the next start.

    # What the host does

    def tell(self, id_, text, now):
        """Returns what the sender is told."""
        if id_ in self.seen:
            return "duplicate"
        competing = [letter for letter in self.unanswered() if letter.from_user]
        if self.world.policy == "reject" and competing:
            return "refused"
        if self.world.policy == "interrupt":
            for letter in competing:
                letter.stopped = letter.stopped or "interrupted"
        self.seen.add(id_)
        self.queue.append(Letter(id_, text, now))
        return "accepted"

    def cancel(self):
        for letter in self.unanswered()[:1]:
            letter.stopped = letter.stopped or "cancelled"

    def announce(self, id_, now):
        if ("sent", id_) not in self.seen:
            self.seen.add(("sent", id_))
            self.join(self.judged_at(now))
            self.log.append(("sent", (id_,), now))

    def set_timer(self, timer):
        self.timer = timer
        self.alarms += [timer] if timer else []

    def decide(self, approve, now):
        decided = [letter.verdict[0] for letter in self.unanswered() if letter.verdict]
        if self.approval is not None and self.approval not in decided:
            verdict = "approved" if approve and now <= self.approval else "denied"
            self.queue.append(Letter("decision", "", now, (self.approval, verdict)))

    def restart(self):
        self.queue = [item for item in self.hand + self.queue if not isinstance(item, Timer)]
        self.hand, self.began, self.busy_until, self.gather_until = [], None, None, None
        self.alarms, self.left = [self.timer] if self.timer else [], False
        for letter in self.unanswered():
            letter.stopped = None

    # What follows from that

    def unanswered(self):
        return self.hand + [item for item in self.queue if isinstance(item, Letter)]

    def judged_at(self, now):
        return next((letter.at for letter in self.unanswered()), now)

    def wake_at(self):
        return (self.approval or self.deadline) + TICK

    def next_changes(self):
        times = [self.gather_until, self.busy_until]
        if self.world.starts_until is None:
            times += [timer.due for timer in self.alarms]
            times += [self.wake_at()] if self.open and not self.hand else []
        return [time for time in times if time is not None]

    def step(self, now):
        closing = self.world.starts_until is not None
        for timer in sorted(self.alarms, key=lambda timer: timer.due):
            if timer.due <= now and not closing:
                self.alarms.remove(timer)
                self.queue.append(timer)
        if self.left:
            return False
        if self.hand:
            return self.try_to_begin(now) if self.began is None else self.try_to_finish(now)
        if self.queue:
            self.take(self.queue.pop(0), now)
            return True
        if closing or not self.open or now < self.wake_at():
            return False
        if self.approval:
            self.decide(False, now)
        else:
            self.close("idle", self.deadline)
        return True

    def take(self, item, now):
        if isinstance(item, Timer):
            if item is self.timer and self.world.starts_until is None:
                self.timer, self.hand = None, [Letter("timer", item.text, self.judged_at(now))]
        elif isinstance(item, Letter):
            if self.world.is_too_late(now):
                self.queue.insert(0, item)
                self.left = True
            elif item.runs or not item.verdict or item.verdict[0] == self.approval:
                self.hand = [item]
                while item.runs and self.queue and getattr(self.queue[0], "runs", 0):
                    self.hand.append(self.queue.pop(0))
        elif self.is_over(item):
            self.close("idle", self.deadline)
        elif self.open:
            self.close("explicit", now)

    def is_over(self, at):
        answering = any(letter.runs for letter in self.unanswered())
        return self.open and at > self.deadline and not (answering or self.approval)

    def join(self, at):
        if self.is_over(at):
            self.close("idle", self.deadline)
        if not self.open:
            self.open, self.deadline = True, at + IDLE

    def is_gathering(self, now):
        first = self.hand[0]
        if self.world.policy != "merge" or first.runs or first.stopped or not first.from_user:
            return False
        if self.gather_until is None or now >= self.gather_until:
            while self.queue and getattr(self.queue[0], "from_user", False):
                self.hand.append(self.queue.pop(0))
            self.gather_until = min(self.hand[-1].at + MERGE, first.at + 10 * MERGE)
        return now < self.gather_until

    def try_to_begin(self, now):
        first = self.hand[0]
        runs = not first.stopped and first.crashes < 3
        if self.is_gathering(now) or (runs and not self.world.has_place_for(first)):
            return False
        self.gather_until = None
        if self.world.is_too_late(now):
            self.queue, self.hand, self.left = self.hand + self.queue, [], True
            return True
        if not first.runs:
            self.add_to_transcript(first)
        for letter in self.hand:
            letter.runs += 1
        words = self.words()
        if runs:
            self.runs.append((self.ids(), first.runs))
            if "step" in words and not first.stepped:
                first.stepped = True
                self.steps.append(first.id)
        self.fails = "fail" in words
        words = words[: words.index("fail")] if self.fails else words
        length = sum(int(word[6:]) * SECOND for word in words if word.startswith("sleep:"))
        if "think" in self.words() and now < self.world.model_down_until:
            self.fails, length = True, 0
        self.fails |= length >= TURN_TIMEOUT
        self.began, self.busy_until = now, now + min(length, TURN_TIMEOUT)
        return True

    def add_to_transcript(self, first):
        self.join(first.at)
        self.log += [("message", letter.id) for letter in self.hand]
        if first.verdict:
            self.approval = None
            self.log.append(("approval", first.verdict[1]))
        elif first.from_user and self.timer and self.timer.unless_message:
            self.timer = None if first.at <= self.timer.due else self.timer

    def try_to_finish(self, now):
        first, words, began = self.hand[0], self.words(), self.began
        if first.crashes >= 3:
            status = "failed"
        elif first.stopped:
            status = first.stopped
        elif now < self.busy_until:
            return False
        else:
            status = "failed" if self.fails else "complete"
        self.log.append((status, self.ids(), now))
        self.hand, self.began, self.busy_until = [], None, None
        if first.id != "timer":
            self.deadline = now + IDLE
        if status == "complete":
            self.keep_effects(words, began, now)
        return True

    def keep_effects(self, words, began, now):
        self.state += 1
        if "remind" in words:
            self.set_timer(Timer(began + REMIND, "", unless_message=True))
        if "ask" in words and not self.approval:
            self.approval = now + APPROVAL
            self.log.append(("approval", "pending"))
        if "bye" in words:
            self.close("explicit", now)

    def words(self):
        return " ".join(letter.text for letter in self.hand).split()

    def ids(self):
        return tuple(letter.id for letter in self.hand)

    def close(self, reason, at):
        self.log += [("approval", "denied")] if self.approval else []
        self.log.append((reason, at))
        self.open, self.deadline, self.approval = False, None, None


class World:
    """All keys, and what they share: the clock, the process and its outages."""

    def __init__(self, policy, keys):
        self.policy = policy
        self.chats = {key: Chat(self) for key in keys}
        self.now = self.started = 0
        self.model_down_until = self.delivery_down_until = 0
        self.starts_until = None  # Set during a drain.

    def pass_time(self, gap=0):
        until = self.now + gap
        while True:
            while sum(chat.step(self.now) for chat in self.chats.values()):
                pass
            if self.starts_until is not None and not any(c.hand for c in self.chats.values()):
                return
            if (change := self.next_change(until + 1)) > until:
                self.now = until
                return
            self.now = change

    def next_change(self, default):
        return min(
            (t for chat in self.chats.values() for t in chat.next_changes()), default=default
        )

    def running(self):
        return [chat.hand for chat in self.chats.values() if chat.began is not None]

    def has_place_for(self, letter):
        inside = [hand[0].company for hand in self.running() if hand[0].company]
        return not letter.company or len(inside) < min([letter.company, *inside])

    def is_too_late(self, now):
        return self.starts_until is not None and now > self.starts_until

    def has_delivered_all(self):
        """Retries are at most one pause apart, and all are tried at a start."""
        healed = self.delivery_down_until
        return self.started >= healed or self.now >= healed + LONGEST_RETRY_PAUSE

    def crash(self):
        """It counts against a turn only if that ran alone, or as the only suspect."""
        running = self.running()
        suspects = sum(bool(hand[0].company) for hand in running)
        for letter in (letter for hand in running for letter in hand):
            letter.crashes += len(running) == 1 or (suspects == 1 and bool(letter.company))
            letter.company = 1 if letter.company else len(running)

    def drain(self):
        self.starts_until = self.now + GRACE // 5
        self.pass_time(GRACE)

    def start(self, down_for, first_keys):
        """Which of two suspects goes first is not promised, so the model is told."""
        self.now = self.started = self.now + down_for
        self.starts_until = None
        self.chats = {key: self.chats[key] for key in dict.fromkeys([*first_keys, *self.chats])}
        for chat in self.chats.values():
            chat.restart()
        self.pass_time()
