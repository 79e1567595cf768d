import pytest

from smarthole_actors import InvalidSettings
from smarthole_actors.settings_file import parse


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(encoding, end):
    content = 'a = 1\nb = """\nthé\nvert"""\n'.replace("\n", end).encode(encoding)
    assert parse(content, "settings.toml") == {"a": 1, "b": "thé\nvert"}


def test_another_encoding_is_refused_rather_than_misread():
    with pytest.raises(InvalidSettings, match="Save it again as UTF-8"):
        parse('b = "thé"'.encode("cp1252"), "settings.toml")
