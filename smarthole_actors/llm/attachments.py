"""Which attachments a model can be sent, and in what form."""

import base64
from collections.abc import Iterable

from smarthole_actors.errors import AttachmentRefused
from smarthole_actors.records import Attachment
from smarthole_actors.text import decode, well_formed

PDF = "application/pdf"
_IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_TEXT_ENDINGS = ("json", "jsonl", "ndjson", "xml", "yaml", "toml", "javascript", "/sql", "/x-sh")


def media_type(attachment: Attachment) -> str:
    kind = attachment.media_type.partition(";")[0].strip().lower()
    return "image/jpeg" if kind == "image/jpg" else kind


def is_text(attachment: Attachment) -> bool:
    kind = media_type(attachment)
    return kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)


def as_text(attachment: Attachment) -> str:
    """A text file goes into the message itself, which every model takes."""
    content = well_formed(decode(attachment.content))
    return f"[Attached file: {attachment.name or 'unnamed'}]\n{content}\n[End of the file]"


def as_base64(attachment: Attachment) -> str:
    return base64.b64encode(attachment.content).decode()


def as_data_url(attachment: Attachment) -> str:
    return f"data:{media_type(attachment)};base64,{as_base64(attachment)}"


def check_sendable(attachments: Iterable[Attachment]) -> None:
    for each in attachments:
        if not is_text(each) and media_type(each) not in (PDF, *_IMAGES):
            raise AttachmentRefused(
                f"The model cannot be sent {each.name or 'an attachment'} ({each.media_type}). "
                "Send a PNG, JPEG, GIF or WebP image, a PDF or a text file."
            )
