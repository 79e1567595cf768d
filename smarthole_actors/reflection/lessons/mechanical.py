"""The lessons that need no model: from errors that were overcome, signals and plain requests."""

import re
from collections.abc import Iterator, Sequence

from smarthole_actors.records import Conversation, ToolCall
from smarthole_actors.reflection.lessons.findings import Finding
from smarthole_actors.reflection.matching import slug, subject, tokens
from smarthole_actors.reflection.notes import QUOTE_LIMIT, clipped
from smarthole_actors.reflection.signals.detecting import Signal
from smarthole_actors.retrospection.phrases import correction_in, reminders_in

MAX_FINDINGS = 20
_LOOK_AHEAD = 20

_ERROR_LABEL = re.compile(r"^error\W+", re.IGNORECASE)
# Numbers, ids, paths and quoted values differ between two cases of the same error.
_PARTICULAR = re.compile(r"""(?<!\w)(["'`]).*?\1|[^\s,;()]*[\d/@][^\s,;()]*""")


def mechanical_findings(conversation: Conversation, signals: Sequence[Signal]) -> list[Finding]:
    calls = [call for message in conversation.messages for call in message.tool_calls]
    findings: dict[str, Finding] = {}
    for finding in (*_requested(conversation), *_overcome(calls), *_struggled(signals)):
        if finding.slug not in findings or finding.author == "user":  # Their last word holds.
            findings[finding.slug] = finding
    return list(findings.values())[:MAX_FINDINGS]


def corrections_in(conversation: Conversation) -> int:
    said = [message.text for message in conversation.messages if message.role == "user"]
    return sum(correction_in(text) is not None for text in said[1:])


def _requested(conversation: Conversation) -> Iterator[Finding]:
    for message in conversation.messages:
        for reminder in reminders_in(message.text) if message.role == "user" else ():
            if not reminder.is_personal:
                statement = clipped(reminder.statement)
                yield Finding(
                    slug=slug(" ".join(subject(statement)) or statement),
                    kind="improvement",
                    destination="rule" if reminder.is_instruction else "reference",
                    procedure=statement[0].upper() + statement[1:],
                    why="A user had to spell this out.",
                    invalidated_by="It turns out to hold for that user alone, or is withdrawn.",
                    origin="user",
                    quote=clipped(statement, QUOTE_LIMIT),
                    flagged=True,
                    author="user",
                )


def _overcome(calls: Sequence[ToolCall]) -> Iterator[Finding]:
    """The last failure before a success tells what mended it. Earlier ones only what to avoid."""
    for at, call in reversed(list(enumerate(calls))):
        if not (call.error and call.error.strip()):
            continue
        later = calls[at + 1 : at + 1 + _LOOK_AHEAD]
        retries = [number for number, each in enumerate(later) if each.name == call.name]
        if retries and later[retries[0]].error is None:
            remedy = _remedy(call, later[: retries[0]], later[retries[0]])
            yield _error_lesson(call.error, call.name, remedy)
        elif any(later[number].error is None for number in retries):
            yield _error_lesson(call.error, call.name, "")


def _remedy(failed: ToolCall, between: Sequence[ToolCall], passed: ToolCall) -> str:
    # A call without a result, such as a scratchpad's, told the assistant nothing.
    helpers = dict.fromkeys(each.name for each in between if each.result and not each.error)
    before, after = (
        each.arguments if isinstance(each.arguments, dict) else {"arguments": each.arguments}
        for each in (failed, passed)
    )
    changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    steps = [
        f"{verb} {', '.join(map(_code, list(names)[:3]))}"
        for verb, names in (("calling", helpers), ("changing", changed))
        if names
    ]
    if not steps:
        return "It can pass unchanged on a second try."
    return f"It passed after {' and '.join(steps)}."


def _error_lesson(error: str, tool: str | None, remedy: str) -> Finding:
    lines = error.strip().splitlines()
    line = clipped(lines[-1] if lines[0].startswith("Traceback") else lines[0], 160)
    general = _PARTICULAR.sub("…", _ERROR_LABEL.sub("", line) or line).rstrip(".")
    # A short error, such as "not found", means something else for each tool.
    name = general if len(tokens(general)) >= 4 else f"{tool or 'error'} {general}"
    call = f"calls that can raise it{f', such as {_code(tool)}' if tool else ''}"
    return Finding(
        slug=slug(" ".join(tokens(name)[:8])),
        kind="mistake",
        destination="reference",
        procedure=f"Rule out {_code(general)} before {call}. {remedy}".strip(),
        why="The call is refused, and has to be worked out again while the user waits.",
        invalidated_by="The tool stops refusing such calls, or nothing shows the cause beforehand.",
        origin="tool",
        quote=line,
        author="template",
    )


def _struggled(signals: Sequence[Signal]) -> Iterator[Finding]:
    failing = {signal.fingerprint for signal in signals if signal.kind == "fail-retry"}
    for signal in signals:
        about = signal.subject
        name = " ".join(about.partition(" {")[0].split()[:2])
        if not name:
            continue
        if signal.kind == "error-signature":
            yield _error_lesson(about, None, "")
        elif signal.kind == "fail-retry" and signal.detail.get("fails") not in (0, 1):
            yield _habit(
                signal,
                f"unchanged retries of {name}",
                f"When {_code(name)} fails, remove the cause before running it again.",
                "Run again as it was, it failed again.",
                "Its failures turn out to be passing ones, which a retry mends.",
            )
        elif signal.kind == "repeat-command" and signal.fingerprint not in failing:
            yield _habit(
                signal,
                f"repeated calls of {name}",
                f"Reuse the result of {_code(name)} while nothing that it reads has changed.",
                "The same call was made over and over, and each one costs a round of the model.",
                "Its result changes by itself within one conversation.",
            )
        elif signal.kind == "file-thrash":
            yield _habit(
                signal,
                f"piecemeal edits of {about}",
                f"Read {_code(about)} and plan all its changes before editing it.",
                "It was rewritten again and again in one conversation.",
                "Each edit answers a separate request.",
            )


def _habit(signal: Signal, concept: str, procedure: str, why: str, invalidated_by: str) -> Finding:
    return Finding(
        slug=slug(concept),
        kind="mistake",
        destination="reference",
        procedure=procedure,
        why=why,
        invalidated_by=invalidated_by,
        origin="signal",
        quote=clipped(str(signal), QUOTE_LIMIT),
        author="template",
    )


def _code(text: str) -> str:
    return f"`{clipped(text, 200).replace('`', chr(39))}`"
