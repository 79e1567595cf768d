import json
from datetime import UTC, datetime, timedelta

import pytest
from markdown_it import MarkdownIt

from smarthole_actors import Settings, open_runtime
from smarthole_actors.errors import InvalidInput, ModelError
from smarthole_actors.llm import Completion
from smarthole_actors.reflection.lessons import approval
from smarthole_actors.retrospection.findings import Rate, findings, prose
from smarthole_actors.retrospection.findings.cache import CACHE, PAGE
from smarthole_actors.vault.files import Folder
from tests.support import real_time

KEY = "sk-ant-api03-" + "aB3dE6gH9j" * 5


async def respond(turn):
    if turn.text.startswith("!"):
        turn.record_tool_call("book", {}, error=turn.text[1:])
    return "Done."


async def talk(runtime, **texts):
    for key, text in texts.items():
        await runtime.ask(key, text)
        await runtime.end(key)
    await runtime.wait_settled()


class Reviewer:
    """Its review is what the user wrote. A review's first word names its theme, in any case."""

    def __init__(self):
        self.read, self.groupings, self.meanwhile, self.broken = [], 0, None, ""

    async def complete(self, request, on_text=None):
        text = request.messages[0].text
        if self.broken and self.broken in request.system:
            raise ModelError("out of order")
        if "numbered reviews" in request.system:
            reviews = json.loads(text)
            self.read += [each["text"] for each in reviews]
            if self.meanwhile:
                await self.meanwhile()
            return Completion(json.dumps({"findings": list(map(self._finding, reviews))}))
        if "numbered findings" in request.system:
            self.groupings += 1
            groups = {}
            for each in json.loads(text):
                groups.setdefault(each["title"].split()[0].lower(), []).append(int(each["number"]))
            return Completion(
                json.dumps({"groups": [{"members": [*m, 99]} for m in groups.values()]})
            )
        return Completion("Title: A chat\n\n" + text.split("~")[1])

    def _finding(self, review):
        quote = "words that nobody wrote" if "invent" in review["text"] else review["text"].upper()
        evidence = [{"review": int(review["number"]), "quote": quote}]
        return {
            "title": review["text"],
            "topic": "knowledge",
            "fix": "Add {tools}.",
            "evidence": evidence,
        }


@pytest.fixture
def settings(tmp_path):
    return Settings(vault=tmp_path, enable_conversation_retrospection=True)


@pytest.fixture
def reviewer():
    return Reviewer()


@pytest.fixture
def reviewing(settings, reviewer):
    return open_runtime(settings, responder=respond, model=lambda _: reviewer)


def saved(vault):
    return "".join((vault / name).read_text() for name in (PAGE, CACHE) if (vault / name).exists())


@real_time
async def test_a_runtime_and_a_program_beside_it_get_the_same_list(settings):
    async with open_runtime(settings, responder=respond) as runtime:
        await talk(runtime, ann="!room 4 is closed", bob="!room 12 is closed", cat="Hello")
        for key, score in {"ann": 0, "cat": 1}.items():
            await runtime.rate((await runtime.history(key))[0].id, score)
        report = await runtime.findings()
        assert await findings(settings) == report
        assert (await runtime.findings(since=datetime.now(UTC) + timedelta(hours=1))).ranked == ()
    (finding,) = report.ranked
    assert (finding.title, finding.conversations, finding.of) == (
        "book failed: room … is closed",
        2,
        3,
    )
    assert [(each.key, each.text) for each in finding.quotes] == [
        ("bob", "room 12 is closed"),
        ("ann", "room 4 is closed"),
    ]
    assert (finding.outcomes.failed_with, finding.outcomes.failed_without) == (
        Rate(1, 1),
        Rate(0, 1),
    )
    assert (report.scored, report.unread_reviews) == (2, 0)


@real_time
async def test_it_needs_no_vault_in_a_runtime_and_makes_none_outside(tmp_path):
    async with open_runtime(responder=respond) as runtime:
        await talk(runtime, ann="!closed")
        assert len((await runtime.findings()).ranked) == 1
        with pytest.raises(InvalidInput, match="since is a date"):
            await runtime.findings(since="yesterday")
    with pytest.raises(InvalidInput, match="no vault at"):
        await findings(Settings(vault=tmp_path / "typo"))


@real_time
async def test_the_page_holds_no_secret_and_no_markup_of_others(settings):
    async with open_runtime(settings, responder=respond) as runtime:
        await talk(runtime, ann=f"!# a | <img src=x> ![](http://h/i) `$= x` {KEY}")
        assert KEY[12:30] not in repr(await runtime.findings()) + saved(settings.vault)
    html = MarkdownIt().enable("table").render((settings.vault / PAGE).read_text())
    assert [html.count(tag) for tag in ("<img", "<h1", "<td", "<code")] == [0, 1, 6, 1]


@real_time
async def test_a_model_groups_the_reviews_and_then_reads_only_new_ones(reviewing, reviewer):
    async with reviewing as runtime:
        await talk(
            runtime,
            ann="~Refunds were explained wrongly~",
            bob="~refunds need a note~",
            cat="~Do invent things~",
        )
        assert (await runtime.findings(ask_model=False)).unread_reviews == 3
        first = await runtime.findings()
        (finding,) = first.ranked
        assert (finding.kind, finding.topic, finding.conversations, finding.fix) == (
            "review",
            "knowledge",
            2,
            "Add {tools}.",
        )
        assert {each.text for each in finding.quotes} == {
            "Refunds were explained wrongly",
            "refunds need a note",
        }
        assert "Left out 1 quote" in first.warnings[0]

        assert (await runtime.findings()).ranked == first.ranked
        assert (len(reviewer.read), reviewer.groupings) == (3, 1)

        await talk(runtime, dan="~Refunds took too long~")
        (grown,) = (await runtime.findings()).ranked
        assert (grown.id, grown.title, grown.conversations) == (finding.id, finding.title, 3)
        assert reviewer.read[3:] == ["Refunds took too long"]


@real_time
@pytest.mark.parametrize("broken", ["numbered reviews", "numbered findings"])
async def test_what_a_model_failed_at_is_done_by_the_next_run(reviewing, reviewer, broken):
    async with reviewing as runtime:
        await talk(runtime, ann="~Refunds were wrong~", bob="~Refunds need a note~")
        reviewer.broken = broken
        assert "out of order" in (await runtime.findings()).warnings[0]
        reviewer.broken = ""
        assert [each.conversations for each in (await runtime.findings()).ranked] == [2]
        assert len(reviewer.read) == 2


@real_time
async def test_past_the_budget_the_newest_are_read_and_the_next_run_goes_on(
    reviewing, reviewer, monkeypatch
):
    monkeypatch.setattr(prose, "EXTRACTION_TOKENS", 7_000)
    async with reviewing as runtime:
        await talk(runtime, **{key: f"~Refunds {key} {'again ' * 600}~" for key in ("ann", "bob")})
        report = await runtime.findings()
        assert (report.unread_reviews, report.ranked[0].of, reviewer.read[0][:11]) == (
            1,
            1,
            "Refunds bob",
        )
        assert (await runtime.findings()).unread_reviews == 0


@real_time
@pytest.mark.parametrize("during_a_run", [False, True])
async def test_forget_covers_the_page_and_the_cache(reviewing, reviewer, settings, during_a_run):
    async with reviewing as runtime:
        await talk(
            runtime, bob="~Refunds need a note~", ann="!Zanzibar ~Refunds to Zanzibar failed~"
        )
        if during_a_run:
            reviewer.meanwhile = lambda: runtime.forget("ann")
            assert "Zanzibar" not in repr(await runtime.findings())
            reviewer.meanwhile = None
        else:
            await runtime.findings()
            assert saved(settings.vault).count("Zanzibar") > 3
            await runtime.forget("ann")
        assert "Zanzibar" not in saved(settings.vault)
        assert [each.title for each in (await runtime.findings()).ranked] == ["Refunds need a note"]


@real_time
async def test_an_approved_rule_shows_its_finding_before_and_after(settings):
    files = Folder(settings.vault)

    def learn(name, procedure):
        text = (
            f"---\nstatus: LEARNING\nrecurrence: 2\n---\n\n## Distilled procedure\n\n{procedure}\n"
        )
        files.replace(f".groundwork/learnings/{name}.md", text.encode(), expected=None)
        approval.approve(files, settings, name, "rule")

    async with open_runtime(settings, responder=respond) as runtime:
        await talk(runtime, ann="!room 4 is closed", bob="!room 5 is closed", cat="!card declined")
        learn("check-rooms", "Before you book a room, check that it is not closed.")
        learn("greet", "Greet people by name.")
        await talk(runtime, dan="Hello", eve="Hello", fay="!room 6 is closed", gus="Hello")
        matched, unmatched = (await runtime.findings()).rules
    assert (matched.finding, matched.before, matched.after) == (
        "book failed: room … is closed",
        Rate(2, 3),
        Rate(1, 4),
    )
    assert (matched.significant, unmatched.finding) == (False, None)
    assert "2 of 3 (67%) before, and in 1 of 4 (25%) after" in saved(settings.vault)
