import pytest

from smarthole_actors.reflection.matching import Statement, contradict, say_the_same, slug


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I love hiking", "I really hate hiking now"),
        ("Ich liebe Kaffee", "Ich hasse Kaffee"),
        ("커피를 좋아해요", "커피를 싫어해요"),
        ("I am vegetarian.", "I'm not vegetarian"),
    ],
)
def test_a_change_of_mind_has_the_same_subject_and_says_another_thing(one, other):
    assert contradict(one, other)
    assert not say_the_same(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I have a peanut allergy", "my son has a peanut allergy"),
        ("I owe you 50", "You owe I 50"),
        ("My blood type is A+", "My blood type is A-"),
        ("I drink and do not drive", "I do not drink and drive"),
        ("I want a dog", "I hate a dog"),
        ("I lived in Oslo", "I live in Oslo"),
        ("I write C++", "I write C#"),
    ],
)
def test_shared_words_do_not_make_one_statement(one, other):
    assert not Statement.of(one).is_same_but_for_stance(Statement.of(other))


def test_slugs_are_file_names_that_tell_texts_apart():
    assert slug("  Run CI: *first*, café! ") == "run-ci-first-cafe"
    names = [
        slug(each) for each in ("테스트", "배포", "../..", "a 노트", "a 일기", "x" * 99, "x" * 98)
    ]
    assert len(set(names)) == len(names)
    assert all(name == slug(name) and 0 < len(name) <= 60 for name in names)
