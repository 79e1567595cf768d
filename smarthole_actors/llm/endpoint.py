"""One model at one address, and the errors that name it without showing its key."""

import re
from dataclasses import dataclass

import httpx

from smarthole_actors.errors import (
    AttachmentRefused,
    ContextOverflow,
    InvalidSettings,
    ModelError,
    ToolCallRejected,
)
from smarthole_actors.llm.failures import AttemptFailed
from smarthole_actors.settings import WITHHELD_KEY
from smarthole_actors.text import one_line, well_formed

LONGEST_WAIT = 120.0
MAX_DETAIL_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class Provider:
    """The conventions of a provider's own SDK."""

    name: str
    base_url: str
    path: str
    key_variable: str
    base_url_variable: str

    def hosts(self, base_url: str | None) -> bool:
        """Whether `base_url` is the provider itself, rather than a compatible server."""
        return not base_url or _address(base_url).host == _address(self.base_url).host


class Endpoint:
    """One model at one address. All outside text passes through `quote`, which hides the key."""

    def __init__(
        self,
        provider: Provider,
        model: str,
        base_url: str | None,
        api_key: str | None,
        path: str = "",
    ) -> None:
        base = _address(base_url or provider.base_url)
        self.provider = provider
        self.model = model
        self.url = base.copy_with(path=base.path.rstrip("/") + (path or provider.path))
        # Whose answers can be replayed here. A local server's port may change between runs.
        self.origin = f"{model} at {base.host}{path or provider.path}"
        self.is_official = provider.hosts(base_url)
        self.key = usable_key(api_key)

    def __str__(self) -> str:
        # A query or a user name may hold a secret too.
        address = self.url.copy_with(userinfo=b"", query=None, fragment=None)
        return f"{self.provider.name}:{self.model} at {address}"

    def quote(self, text: str) -> str:
        """Outside text, made fit for a message or a log."""
        if self.key:
            # A stand-in such as "x" is hidden only as a word, or no message would be legible.
            edge = r"\b" if len(self.key) < 8 and self.key.isalnum() else ""
            text = re.sub(edge + re.escape(self.key) + edge, "[API key]", text)
        return one_line(well_formed(text), MAX_DETAIL_CHARACTERS)

    def explain(self, failure: AttemptFailed, attempts: int) -> ModelError:
        """The error for a call that is given up: what happened, where, and what to do."""
        cause = f"The model {self} {failure.what}"
        if attempts > 1:
            cause += f" (tried {attempts} times)"
        if detail := self.quote(failure.detail):
            cause += f": {detail}"
        if not cause.endswith((".", "!", "?", "…")):
            cause += "."
        advice = failure.advice or self._advice(failure)
        message, status = f"{cause} {advice}".rstrip(), failure.status
        if failure.is_bad_call:
            return ToolCallRejected(message, reason=detail, status=status)
        if failure.is_about_attachment:
            advice = "Choose a model that takes this kind of attachment, or send it as text."
            return AttachmentRefused(f"{cause} {advice}", status=status)
        if overflow := failure.overflow:
            return ContextOverflow(
                message, limit=overflow.limit, tokens=overflow.tokens, status=status
            )
        return ModelError(
            message, status=status, passing=failure.transient, retry_after=failure.wait
        )

    def _advice(self, failure: AttemptFailed) -> str:
        variable = self.provider.key_variable
        if failure.wait and failure.wait > LONGEST_WAIT:
            return f"It asks for a pause of {failure.wait:,.0f} seconds: try again after that."
        match failure.status:
            case 401 | 403 if self.key == WITHHELD_KEY:
                return (
                    "Your API key was not sent, since only the vault's settings.toml names this "
                    "address. If you trust it, confirm it with --base-url or SMARTHOLE_BASE_URL."
                )
            case 401 | 403 if not self.key:
                return f"No API key was sent: set api_key or {variable}."
            case 401 | 403:
                return f"Check the API key, which comes from api_key or else from {variable}."
            case 402:
                return "Check the account's credit."
            case 404 | 405:
                return self._advice_on_address()
            case 429:
                return "Check the account's quota, or make fewer calls at once."
            case int(status) if 300 <= status < 400:
                return "Set base_url to the server's present address."
        return "Try again later." if failure.transient else ""

    def _advice_on_address(self) -> str:
        if "/v1/v1/" in self.url.path:
            return "The address has /v1 twice: leave it off the end of base_url."
        if "/v1" not in self.url.path:
            return "The address has no /v1: most servers need it at the end of base_url."
        return f"Check that this server has a model named {self.model!r}, and check base_url."


def usable_key(key: str | None) -> str:
    """The key without the white space that files and shells leave around it."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidSettings(
            "The API key holds a line break or a character outside ASCII: copy it again."
        )
    return key


def _address(base_url: str) -> httpx.URL:
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65_536:
        raise InvalidSettings("Give base_url as a whole address, such as 'http://localhost:8080'.")
    return url
