"""Changes that wait for the operator: a note each, which may be edited before it is approved."""

import posixpath
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from smarthole_actors.errors import InvalidInput
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.notes import Document, Note, Shelf, edit_note, read_shelf, stem_of


class Proposal(BaseModel):
    """The id is the file's name and the text its body. Further fields are its front matter."""

    model_config: ClassVar[ConfigDict] = ConfigDict(frozen=True)

    id: str
    text: str


P = TypeVar("P", bound=Proposal)


class Proposals(Generic[P]):
    def __init__(self, files: Files, folder: str, kind: type[P]) -> None:
        self._files = files
        self._folder = folder
        self._kind = kind

    def path(self, id_: str) -> str:
        return posixpath.join(self._folder, f"{id_}.md")

    def read(self) -> Shelf[P]:
        return read_shelf(self._files, self._folder, self._parse)

    def get(self, id_: str) -> P | None:
        """Raises `InvalidInput` if its file is damaged."""
        path = self.path(id_)
        content = self._files.read(path)
        try:
            return None if content is None else self._parse(path, Document(content).note)
        except InvalidInput as error:
            raise InvalidInput(f"{path} is damaged, and was left alone. {error}") from None

    def put(self, proposal: P) -> None:
        document = Document()
        document.set(
            **proposal.model_dump(mode="json", exclude={"id", "text"}, exclude_defaults=True)
        )
        document.body = f"\n{proposal.text.strip()}\n"
        rewrite(self._files, self.path(proposal.id), lambda _: document.render())

    def amend(self, id_: str, **fields: object) -> None:
        """Change these fields, and keep whatever else the operator may have written."""
        edit_note(self._files, self.path(id_), lambda document: document.set(**fields))

    def drop(self, id_: str) -> None:
        self._files.delete(self.path(id_))

    def _parse(self, path: str, note: Note) -> P:
        fields = {name: value for name, value in note.fields.items() if value is not None}
        try:
            return self._kind.model_validate(
                fields | {"id": stem_of(path), "text": note.body.strip()}
            )
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            raise InvalidInput(f"Its field {problem['loc'][0]}: {problem['msg']}.") from None
