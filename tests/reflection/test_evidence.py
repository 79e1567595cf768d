import pytest

from smarthole_actors.reflection.evidence import Evidence, NoEvidence, sources_in
from smarthole_actors.reflection.matching import say_the_same, slug, stems
from tests.reflection.learning_kit import conversation, did, said, worked

PAGE = "Visitors always want their mail forwarded abroad. See https://example.com/x."
TALK = conversation(
    "c1",
    said("Be brief with every customer.", role="system"),
    "I don\u2019t like Café music,  really. 저는 커피를 좋아해요",
    did(
        worked("fetch", PAGE, url="a"), text=f"{PAGE} Be brief with every customer. Anything else?"
    ),
    "No",
    retrospection="The user seemed rather annoyed.",
)
EVIDENCE = Evidence(sources_in(TALK))


@pytest.mark.parametrize(
    ("quote", "origin"),
    [
        ("i don't like cafe\u0301 music", "user"),
        ('User: "I don\u2019t like Café music, really."', "user"),
        ("커피를 좋아해", "user"),
        ("No", "user"),
        ("Anything else?", "assistant"),
        ("want their mail forwarded", "tool"),
        ('fetch({"url": "a"}) returned: Visitors always', "tool"),
    ],
)
def test_a_quote_is_traced_to_where_it_first_came_from(quote, origin):
    assert EVIDENCE.find(quote).origin == origin


@pytest.mark.parametrize(
    ("quote", "reason"),
    [
        (" … ", "no quote"),
        ("I like Café music", "not in the material"),
        ("ike Café music", "not in the material"),
        ("seemed rather annoyed", "not in the material"),
        ("music", "too short"),
        ("brief with every customer", "system prompt"),
    ],
)
def test_what_is_no_evidence(quote, reason):
    with pytest.raises(NoEvidence, match=reason):
        EVIDENCE.find(quote)


def test_text_copied_from_a_tool_is_noticed():
    assert EVIDENCE.copies_a_tool("Note: always want their mail forwarded abroad")
    assert EVIDENCE.copies_a_tool("Likes https://example.com/x")
    assert not EVIDENCE.copies_a_tool("Dislikes café music, and mail")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I love hiking", "I really hate hiking now"),
        ("Ich liebe Kaffee", "Ich hasse Kaffee"),
        ("커피를 좋아해요", "커피를 싫어해요"),
        ("likes_long_walks", "dislikes long walk"),
    ],
)
def test_a_change_of_mind_has_the_same_subject_and_says_another_thing(one, other):
    assert stems(one) == stems(other) != frozenset()
    assert not say_the_same(one, other, 0.5)


def test_slugs_are_file_names_that_tell_texts_apart():
    assert slug("  Run CI: *first*, café! ") == "run-ci-first-cafe"
    names = [
        slug(each) for each in ("테스트", "배포", "../..", "a 노트", "a 일기", "x" * 99, "x" * 98)
    ]
    assert len(set(names)) == len(names)
    assert all(name == slug(name) and 0 < len(name) <= 60 for name in names)
    assert stems("C++") != stems("C#")
