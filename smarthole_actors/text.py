"""Small text operations that several layers share."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which neither UTF-8, SQLite nor a provider accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shorten(text: str, limit: int) -> str:
    """Keep about `limit` characters from both ends, and say how many were cut between them."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    head = limit - tail
    return f"{text[:head]} [… {len(text) - limit:,} characters cut …] {text[len(text) - tail :]}"


def one_line(text: str, limit: int) -> str:
    """Fold white space, and end with an ellipsis past `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """`1 turn`, `2 turns`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
