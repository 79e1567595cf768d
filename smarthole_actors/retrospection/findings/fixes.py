"""The fix that is proposed for each kind of finding when no model words one."""

import re

NEEDLESS_CALL = (
    "Tell the assistant to use the result that it already has from {tools}, and check that earlier "
    "results are still in its history."
)
FAILURE_SENT_AGAIN = (
    "Add to the prompt: after an error from {tools}, change the arguments or tell the user, and "
    "never send the same call again. Retry passing faults in code."
)
MISREAD_TOOL = (
    "Have the assistant confirm the details before it calls {tools}, and show the user what the "
    "result says."
)
ANY_CORRECTION = (
    "Read the quoted conversations. Put the missing fact in the prompt, or have the assistant look "
    "it up or ask before it answers."
)
SAME_CORRECTION = "Put what these users keep saying into the prompt, as a rule or a fact."
STOPPED_TURN = "Have the assistant say what it is about to do, and ask before it starts long work."

_SLOW = r"time[ds]?[ -]?out|deadline|no reply within"
_LIMITED = r"rate.?limit|too many requests|quota|\b429\b"
_DOWN = (
    r"connect|service unavailable|overloaded|internal server|bad gateway|(http|status|code)\W+5\d\d"
)
_LOCKED_OUT = r"unauthori[sz]ed|forbidden|permission|denied|api.?key|credential|authenticat"

_FOR_TOOLS = {
    _SLOW: "Make {tools} faster or give it longer, and retry it in code.",
    _LIMITED: "Pace or cache the calls of {tools}, and retry them in code after a pause.",
    _DOWN: "Check the service behind {tools}, and retry it in code before the model sees an error.",
    _LOCKED_OUT: "Give {tools} the access that it needs, or say in its description what is barred.",
    r"add up|mismatch|does not (match|equal)": (
        "Compute this value in code: let {tools} work it out, or offer a tool that returns it "
        "first. The model gets it wrong."
    ),
    r"not enough|insufficient": (
        "Have the assistant compare what is needed with what is left before it offers the option "
        "or calls {tools}, and make the error give both amounts."
    ),
    r"not available|unavailable|sold out|out of stock|closed|already": (
        "Have the assistant check this before it offers the option or calls {tools}, and make the "
        "error say what is available."
    ),
    r"not found|no such|does not exist|doesn't exist|unknown": (
        "Have the assistant look the value up before it calls {tools}, and make the error list the "
        "nearest ones that exist."
    ),
    r"invalid|required|missing|must be|should be|expected|validation|malformed": (
        "Spell out this argument in the schema of {tools}, with its allowed values and an example."
    ),
    r"cannot|can't|not allowed|may not|only": (
        "State this rule in the description of {tools}, so that the assistant knows it beforehand."
    ),
    r"^[\w.]+(Error|Exception)\b": "Mend this exception in the code of {tools}.",
    "": "Say in the description of {tools} when this happens, and in the error what to do next.",
}
_FOR_TURNS = {
    _SLOW: "Find the slow step in the quoted conversations, or raise turn_timeout.",
    _LIMITED: "Lower max_concurrent_turns, or raise the provider's limit.",
    r"context|too long|too large": "Send the model less history, and shorten long tool results.",
    _DOWN: "Check the service that the responder depends on, and retry it or fall back to another.",
    _LOCKED_OUT: "Renew the key or the access that the responder uses.",
    "": "Mend this error in the responder. These users got no answer.",
}


def for_tool(error: str) -> str:
    return _first(_FOR_TOOLS, error)


def for_turn(error: str) -> str:
    return _first(_FOR_TURNS, error)


def _first(fixes: dict[str, str], error: str) -> str:
    return next(fix for sign, fix in fixes.items() if re.search(sign, error, re.IGNORECASE))
