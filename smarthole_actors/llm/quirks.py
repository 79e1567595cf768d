"""What a server has shown that it wants, learned from its refusals."""

import re
from dataclasses import dataclass, field

from smarthole_actors.llm.failures import AttemptFailed, numbers_in
from smarthole_actors.llm.outage import Outage

DEFAULT_OUTPUT_TOKENS = 32_000
_MODEST_OUTPUT_TOKENS = 4_096
_FEWEST_OUTPUT_TOKENS = 256
_OUTPUT_LIMIT = re.compile(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens", re.IGNORECASE)


@dataclass(slots=True)
class Quirks:
    """The models of one factory share this, so that each lesson costs one refused request.

    Attributes:
        refused: Fields and features that the server does not take.
        wanted: Fields and features that it asked for.
        output_tokens: The most that it lets an answer have, if that is less than we asked for.
        only_closes_reasoning: Whether its answers begin inside a thought, once one has shown it.
    """

    refused: set[str] = field(default_factory=set)
    wanted: set[str] = field(default_factory=set)
    output_tokens: int | None = None
    only_closes_reasoning: bool | None = None
    outage: Outage = field(default_factory=Outage)
    last_failure: AttemptFailed | None = None

    def learn_output_limit(self, failure: AttemptFailed, asked: int) -> None:
        """Lower the output limit, if `failure` says that `asked` is too much."""
        numbers = numbers_in(failure.detail)
        is_named = asked in numbers or bool(_OUTPUT_LIMIT.search(failure.detail))
        context = failure.overflow.limit if failure.overflow else None
        if context and (is_named or asked >= context):
            # Such a server counts the whole allowance, so most must be left for the prompt.
            limit = context // 4
        elif not is_named:
            return
        elif failure.overflow or failure.status == 402:
            limit = _MODEST_OUTPUT_TOKENS
        else:
            allowed = [number for number in numbers if 500 <= number < asked]
            limit = max(allowed, default=_MODEST_OUTPUT_TOKENS)
        if limit < asked:
            self.output_tokens = max(limit, _FEWEST_OUTPUT_TOKENS)
