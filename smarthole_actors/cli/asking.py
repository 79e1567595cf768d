"""Questions to the person at a terminal."""

import re

from smarthole_actors.cli.display import complain

_ALL_BUT = re.compile(r"(?:all|a|y|yes)\b(?:\s+(?:but|except)\b(?=.*\d))?")
_RANGE = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?")


async def confirm(question: str) -> bool:
    return (await _answer(f"{question} [y/N] ")) in ("y", "yes")


async def choose(question: str, offered: set[int], allowed: set[int]) -> set[int]:
    """Numbers out of `allowed`. `all` stands for those that are `offered`."""
    while True:
        answer = await _answer(f"{question} [all, none, 1 3-5, all but 2] ")
        try:
            return chosen_by(answer, offered, allowed)
        except ValueError as problem:
            complain(str(problem))


def chosen_by(answer: str, offered: set[int], allowed: set[int]) -> set[int]:
    if answer in ("", "n", "no", "none"):
        return set()
    every = _ALL_BUT.match(answer)
    numbers: set[int] = set()
    for word in answer[every.end() if every else 0 :].replace(",", " ").split():
        span = _RANGE.fullmatch(word)
        if span is None or int(span[2] or span[1]) < int(span[1]):
            raise ValueError(f"{word!r} is not a number or a range.")
        numbers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    if unknown := numbers - allowed:
        raise ValueError(f"{min(unknown)} cannot be chosen.")
    if every is None:
        return numbers
    return offered - numbers if every[0].endswith(("but", "except")) else offered | numbers


async def _answer(prompt: str) -> str:
    """Ctrl-C and Ctrl-D answer nothing."""
    from prompt_toolkit import PromptSession

    try:
        return str(await PromptSession(prompt).prompt_async(handle_sigint=False)).strip().lower()
    except (KeyboardInterrupt, EOFError):
        return ""
