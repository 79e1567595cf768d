import pytest

from smarthole_actors.reflection.matching import say_the_same, slug, stems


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
