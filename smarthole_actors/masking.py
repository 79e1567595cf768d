"""Finds keys, tokens and passwords by their form, so that no note comes to hold one.

A secret is known by its issuer's prefix, by its place (a URL, a header), or by the name that it is
given. Every pattern takes time in proportion to the text.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from smarthole_actors.records import Conversation, Message, ToolCall

# ruff: noqa: RUF001 (other scripts have quotes and colons of their own)
MASK = "[masked]"

# A token may follow the `\n` of a JSON string or the `%3D` of a URL, but not the start of a word.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_ISSUED = re.compile(
    rf"""{_START}(?:
      sk-(?:proj|ant|or|svcacct|admin|live|test|lf)-[\w-]{{12,}}
    | (?:sk|xai|pplx|nvapi|tvly|csk)-(?=[\w-]{{0,30}}?[A-Za-z0-9]{{16}})[\w-]{{16,}}
    | [sr]k_(?:live|test)_\w{{10,}} | whsec_[\w+/=]{{16,}}
    | (?:gh[pousr]|hf|gsk|npm|r8|sk|sbp|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api|ntn|secret)
      _[A-Za-z0-9]{{20,}}
    | (?:github_pat|dckr_pat|lsv2_(?:pt|sk)|sb_secret|pcsk)_[\w-]{{20,}}
    | (?:gl(?:pat|dt|rt|ptt)-|pypi-Ag|GOCSPX-|AGE-SECRET-KEY-|hv[sb]\.|ATATT3)[\w=-]{{16,}}
    | (?:xox[abeoprs]|xapp)-\d[\w-]{{8,}}
    | (?:AKIA|ASIA)[A-Z0-9]{{16}}\b
    | AIza[\w-]{{30,}} | ya29\.[\w-]{{20,}} | dapi[0-9a-f]{{32}}
    | SG\.[\w-]{{16,64}}\.[\w-]{{16,}}
    | (?<![\w-]eyJ)eyJ[\w-]{{8,2000}}+\.[\w-]{{8,}}+\.[\w-]*  # a JSON web token
    | (?:bot)?\d{{8,12}}:AA[\w-]{{30,}}  # Telegram
    | [MNO][\w-]{{23,27}}\.[\w-]{{6}}\.[\w-]{{27,}}  # Discord
    )""",
    re.VERBOSE | re.ASCII,
)
# To its last line or, if that was cut off, for as long as the text looks like the key.
_PRIVATE_KEY = re.compile(
    r"""-----BEGIN[A-Z0-9\ ]{0,20}\ PRIVATE\ KEY(?:\ BLOCK)?-----
    (?: (?:[^-"]|-(?!----))*+ -----END[A-Z0-9\ ]{0,40}-----
      | (?:(?:\s|\\[rn])*+[A-Za-z0-9+/=]{16,}+)*+ )""",
    re.VERBOSE,
)
_PLACED = re.compile(
    r"""(?P<before>
      ://[^\s/:@"'<>]{0,200}+:(?=[^\s/"<>]{1,200}@[\w\[])  # scheme://user:password@host
    | \bcurl\b[^\n]{0,200}?\ (?:-u|--user)[\ =]["']?[^\s:"']{1,100}+:
    | \bauthorization\\?["']?\ ?[:=]\ ?\\?["']?(?:basic|bearer|token|bot)\ +
    | \bbearer\ +(?=[\w.~+/-]{0,40}\d)(?=[\w.~+/-]{12})
    | ://(?=[\w-]{20,200}@) | \bcookie:\ (?=[\w.-]{1,100}=) | \bmysql\w*\ [^\n]{0,200}?(?-i:\ -p)
    | <(?:password|secret|token|api_?key)>
    | hooks\.slack\.com/services/ | discord(?:app)?\.com/api/webhooks/
    | [?&](?:key|sig|signature|x-amz-signature)=(?=[\w%+/-]{16})
    )(?P<secret> [^\s/"<>]{1,200}(?=@[\w\[]) | [^\s"'`<>&\\)]++ )""",
    re.VERBOSE | re.IGNORECASE,
)

_PASSWORD = (
    r"pass(?:word|wort|wd|phrase|code)|(?<![a-z])pwd?|(?<=_)pass|contraseña|mot\ de\ passe|senha"
    r"|kennwort|wachtwoord|hasło|пароль|密码|密碼|パスワード|비밀번호"
)
_TOKEN = (
    r"token|secret|credentials?|(?<![a-z])pin(?:\ code)?"
    r"|(?:api|access|secret|private|account|auth|license|signing|encryption)[\ _-]?key"
    r"|(?<=_)key|(?<![a-z])key"
)
_LOOK_AHEAD = 200
_REST = re.compile(r"[\w+/=.-]*")
_NAME = re.compile(rf"(?:(?P<password>{_PASSWORD})|{_TOKEN})\Z", re.VERBOSE | re.IGNORECASE)
_NAMED = re.compile(
    rf"""(?P<before>
      (?:(?P<password>{_PASSWORD})|{_TOKEN})
      (?: (?:\\?["']|\*\*|`)? [\ \t]{{0,20}} (?P<assigned>:=|=>|[:=：]) (?:\*\*(?=\ ))?
        | (?:\ (?:for|to|of|on|at|de|del|für)(?:\ [^\s:=]{{1,60}}){{1,4}}?)?
          (?P<said> \ (?:is|was|es|ist|lautet|est|é|è|to)(?:\ now)?(?::|(?=\ )) | :(?=\ )
            | ['’]s(?=\ ) | [是は는] )
        | (?=\ ) )
      [\ \t]{{0,20}}+ )
    (?= (?P<quote>\\?["'`]|[“‘«]) (?P<quoted>[^\n]{{1,200}}?) (?:(?P=quote)|[”’»])
      | (?P<bare>[^\s"'`\\　-ヿ一-鿿，]{{1,{_LOOK_AHEAD}}}+) )""",
    re.VERBOSE | re.IGNORECASE,
)
# Most text has none of these, and they are found many times faster than the patterns above.
_LONG_WORD = re.compile(r"[\w.:=+/%\\-]{15,}", re.ASCII)
_PLACE_HINT = re.compile("://|curl|authorization|bearer|slack|discord|mysql|</|=")
_NAME_HINT = re.compile(
    "pass(?![a-z])|pass[wpc]|passe(?![a-z])|pw|contras|senha|kennw|wachtw|hasło|пароль|密|パス|비밀"
    "|token|secret|credential|pin(?![a-z])|key(?![a-z])"
)
_PLACEHOLDER = re.compile(r"\\?\[masked|[<{\[(]|\$\{|\$[A-Z_]+\Z|[*•x.…]+\Z|[a-z_.]+[(\[]|\w+://")
_DATE_OR_MEASURE = re.compile(r"\d{4}-\d\d-\d\d.*|\d+-?[a-z]+(?:-[a-z]+)*|[a-z]+-\d{1,3}")
_ENDS_A_SENTENCE = re.compile(r"[.!]*+[ \t]*+(?:\r?\n|\Z)|[.!] ")
_PASSPHRASE = re.compile(r"(?:[^\W\d_]{4,20} ){3,11}[^\W\d_]{4,20}(?=[.!,]|[ \t]*(?:\r?\n|\Z))")
# What is said of a password, where the password itself might stand.
_REMARK = re.compile(
    r"\w+(?:ed|ing|ly|ble)|(?:in)?(?:correct|valid|secure)|wrong|weak|strong|long|short|empty|blank"
    r"|lost|forgotten|stolen|unknown|reset|set|safe|secret|private|fine|good|bad|ok(?:ay)?|right"
    r"|old|new|same|different|optional|mandatory|none|null|true|false|str(?:ing)?|hidden|\w{1,3}"
    r"|the|that|this|what|please|must|your|too|not|case-sensitive|here|there|below|above|gone",
    re.IGNORECASE,
)


def mask_secrets(text: str) -> str:
    """The text with `[masked]` in place of each key, token and password that can be recognised.

    Mask a text before you cut it or make a name of it, since a part of a secret has lost its form.
    Masking twice changes nothing more.
    """
    text = _LONG_WORD.sub(lambda word: _ISSUED.sub(MASK, word[0]), _PRIVATE_KEY.sub(MASK, text))
    lowered = text.lower()
    if _PLACE_HINT.search(lowered):
        text = _PLACED.sub(_without_placed, text)
    return _without_named(text) if _NAME_HINT.search(lowered) else text


def mask_json(value: Any, name: str = "") -> Any:
    """`mask_secrets` for each string in a JSON value. A field's name can mark it as a secret."""
    if isinstance(value, Mapping):
        return {mask_json(key): mask_json(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_json(item, name) for item in value]
    if type(value) in (str, int) and (named := _NAME.search(name[-40:])):
        is_secret = value != "" if named["password"] else _looks_made_up(str(value), name)
        if is_secret:
            return MASK
    return mask_secrets(value) if isinstance(value, str) else value


def mask_call(call: ToolCall) -> ToolCall:
    arguments, result, error = mask_json([call.arguments, call.result, call.error])
    return replace(call, arguments=arguments, result=result, error=error)


def mask_conversation(conversation: Conversation) -> Conversation:
    """What the built-in reflections get, so that a model cannot repeat a secret in other words."""
    messages = tuple(map(_mask_message, conversation.messages))
    return replace(conversation, messages=messages, title=mask_json(conversation.title))


def _mask_message(message: Message) -> Message:
    text, error = mask_json([message.text, message.error])
    calls = tuple(map(mask_call, message.tool_calls))
    return replace(message, text=text, error=error, tool_calls=calls)


def _without_placed(found: re.Match[str]) -> str:
    return found[0] if _PLACEHOLDER.match(found["secret"]) else found["before"] + MASK


def _without_named(text: str) -> str:
    pieces, position = [], 0
    for found in _NAMED.finditer(text):
        if found.end() < position:
            continue
        start, end = _named_secret(found)
        if start < end:
            if end - start > _LOOK_AHEAD - 10 and (rest := _REST.match(text, end)):
                end = rest.end()
            pieces += [text[position:start], MASK]
            position = end
    return "".join(pieces) + text[position:]


def _named_secret(found: re.Match[str]) -> tuple[int, int]:
    """Where the value behind a name such as "password" stands. Empty if it is no secret."""
    start = found.start("quoted" if found["quote"] else "bare")
    value = found["quoted"] or found["bare"].rstrip(".,;:?)]}*")
    if not found["password"]:
        value = re.split("[&,;]", value)[0]
    end = start + len(value)
    if not value or _PLACEHOLDER.match(value):
        is_secret = False
    elif not found["password"] or not (found["assigned"] or found["said"]):
        is_secret = _looks_made_up(value, found["before"])
    elif found["quote"] or not value.replace("-", "").rstrip("!").isalpha():
        is_secret = found["assigned"] is not None or len(value) > 3
    elif (phrase := _PASSPHRASE.match(found.string, start)) and _is_passphrase(phrase[0]):
        return phrase.span()
    else:  # A plain word, which may as well be the sentence going on.
        stands_alone = found["before"].endswith("=") or _ENDS_A_SENTENCE.match(found.string, end)
        is_mixed = value[1:] != value[1:].lower() and not value.isupper()
        is_secret = bool(stands_alone or is_mixed) and not _REMARK.fullmatch(value.rstrip("!"))
    return start, end if is_secret else start


def _is_passphrase(words: str) -> bool:
    """Four long words in a row are hardly a remark, which has short ones between them."""
    return sum(bool(_REMARK.fullmatch(word)) for word in words.split()) < 2


def _looks_made_up(value: str, name: str) -> bool:
    """Whether it is unlike a word, a number or the name of something."""
    name = name.lower()
    if name.startswith("pin"):
        return value.isdigit() and 4 <= len(value) <= 8
    if re.match(r"key\b", name) and (len(value) < 20 or not value.isalnum()):
        return False  # Chats, maps and tables have keys too.
    if " " in value or not value.isascii() or _DATE_OR_MEASURE.fullmatch(value[:40]):
        return False
    has_both = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    if _NAME.match(name.partition(" ")[0]) and name.startswith("pass"):
        return has_both and len(value) >= 6
    return (has_both and len(value) >= 8) or (len(value) >= 16 and value.isalnum())
