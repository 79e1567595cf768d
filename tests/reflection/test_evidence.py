import pytest

from smarthole_actors.reflection.evidence import Evidence, NoEvidence, sources_in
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
        ('fetch({"url": "a"})', "assistant"),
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
