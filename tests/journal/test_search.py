import shutil
import sqlite3
from contextlib import closing

import anyio
import pytest

from smarthole_actors import InvalidInput, open_runtime
from smarthole_actors.journal import schema, search, search_index
from tests.hosts import obey
from tests.journal.test_migrations import restore
from tests.support import real_time, virtual_time

SAID = {
    "en": 'My Refund  for\norder #A-17 is 100% "late" OR lost',
    "de": "Die Straße zur Rückerstattungsstelle",
    "fr": "Un café, s\u2019il vous plaît",
    "ru": "Где мой ВОЗВРАТ? Да",  # noqa: RUF001
    "zh": "我想申请退款谢谢",
    "ja": "返金をｵﾈｶﾞｲします",
    "ko": "환불을 원합니다",
    "th": "ฉันต้องการเงินคืน",
    "ar": "أريد الكِتَاب",
    "he": "שָׁלוֹם",
    "pl": "Łódź, Đà Nẵng, Tromsø",
    "hi": "मुझे पैसे वापस चाहिए",
    "tr": "İADE nasıl",  # noqa: RUF001
    "emoji": "so good👍thanks\0after",
}
FOUND_BY = {
    "en": ["refund", "FUND FOR ORDER", "#a-17", "100%", '"late" or', "%", '"'],
    "de": ["STRASSE", "erstattung", "ruck"],
    "fr": ["cafe", "cafe\u0301", "s'il"],
    "ru": ["возврат", "да"],
    "zh": ["退款", "款", "申请退款"],
    "ja": ["返金", "オネガイ"],
    "ko": ["환불"],
    "th": ["เงินคืน"],
    "ar": ["كتاب", "اريد"],
    "he": ["שלום"],
    "pl": ["lodz", "da nang", "TROMSO"],
    "hi": ["वापस"],
    "tr": ["iade", "NASIL"],
    "emoji": ["👍", "after"],
}


@pytest.fixture(autouse=True)
def _small_shards_and_steps(monkeypatch):
    """So that a few conversations cross every boundary that a million would."""
    monkeypatch.setattr(search, "_PER_STEP", 2)
    monkeypatch.setattr(search_index, "_CONVERSATIONS_PER_STEP", 3)
    monkeypatch.setattr(search_index, "_EVENTS_PER_STEP", 5)
    monkeypatch.setattr(search_index, "_BYTES_PER_READ", 1_000)
    monkeypatch.setattr(search_index, "SHARD_BITS", 3)
    smaller = schema.MIGRATIONS[1].replace(f">> {schema.SHARD_BITS}", ">> 3")
    monkeypatch.setattr(schema, "MIGRATIONS", (schema.MIGRATIONS[0], smaller))


async def keys(runtime, **query):
    return [each.key for each in await runtime.conversations(**query)]


def index_of(settings):
    return settings.vault / ".smarthole" / "state" / search_index.FILE_NAME


@virtual_time
async def test_text_is_found_in_any_script(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for key, text in SAID.items():
            await runtime.ask(key, text)
        for key, texts in FOUND_BY.items():
            for text in texts:
                assert await keys(runtime, contains=text) == [key], text
                assert await keys(runtime, contains=text, key=key) == [key], text
        for text in ("order for", "款退", "ref*", "text", "r_fund", "NEAR(a b)", "\ud800"):
            assert await keys(runtime, contains=text) == [], text
        assert len(await keys(runtime, contains=" ")) == len(SAID)


@virtual_time
async def test_a_summary_tells_of_its_conversation(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        await runtime.send("ann", "Welcome")
        await anyio.sleep(5)
        await runtime.ask("ann", "Where is\nmy parcel?", data={"hidden": "xylophone"})
        await anyio.sleep(5)
        await runtime.end("ann", title="Lost property")
        await runtime.ask("ann", "again")
        new, old = await runtime.conversations()
        whole = (await runtime.history("ann"))[0]

        assert (old.id, old.key, old.title) == (whole.id, "ann", "Lost property")
        assert (old.preview, old.end_reason) == ("Where is my parcel?", "explicit")
        assert (old.started_at, old.ended_at) == (whole.started_at, whole.ended_at)
        assert old.updated_at == whole.messages[-1].at
        assert (new.title, new.ended_at, new.end_reason) == (None, None, None)
        for text in ("welcome", "re where", "lost prop"):
            assert await runtime.conversations(contains=text) == [old]
        assert await runtime.conversations(contains="xylophone") == []


@real_time
async def test_pages_of_any_query_give_each_match_once_newest_first(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        made = []
        for n in range(20):
            key, user = f"k{n % 7}", f"u{n % 3}"
            await runtime.end(key)
            made.append(((await runtime.ask(key, f"n{n % 2}x", user=user)).conversation_id, n))
            if n == 9:
                await runtime.conversations(contains="n0x")
        for _ in range(6):
            await runtime.ask("k6", "n1x", user="u1")  # Late words do not move a conversation.
        for query, meets in (
            ({}, lambda n: True),
            ({"key": "k1"}, lambda n: n % 7 == 1),
            ({"user": "u1"}, lambda n: n % 3 == 1),
            ({"open": True}, lambda n: n >= 13),
            ({"contains": "n1x"}, lambda n: n % 2),
            ({"contains": "n1"}, lambda n: n % 2),
            ({"contains": "n0x", "open": False}, lambda n: n % 2 == 0 and n < 13),
            ({"user": "u0", "open": False, "contains": "n0x"}, lambda n: n in (0, 6, 12)),
            ({"user": "u1", "key": "k1"}, lambda n: n == 1),
        ):
            seen = []
            while page := await runtime.conversations(
                **query, limit=3, before=seen[-1] if seen else None
            ):
                assert len(page) <= 3
                seen += [each.id for each in page]
            assert seen == [id_ for id_, n in reversed(made) if meets(n)], query


@virtual_time
async def test_paging_goes_on_from_a_summary_whose_conversation_is_gone(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for key in "abc":
            await runtime.ask(key, "hello")
        _, last = await runtime.conversations(limit=2)
        await runtime.forget("b")
        assert await keys(runtime, before=last) == ["a"]
        with pytest.raises(InvalidInput, match="no conversation"):
            await runtime.conversations(before=last.id)


@pytest.mark.parametrize(
    "query",
    [{"key": 1}, {"user": ""}, {"open": "no"}, {"contains": "x" * 1001}, {"limit": 0}],
)
@virtual_time
async def test_a_bad_query_is_refused(query):
    async with open_runtime() as runtime:
        with pytest.raises(InvalidInput):
            await runtime.conversations(**query)


def holds(settings, mark):
    """A character that nobody else used is in the index's bytes if any of its trigrams is."""
    return any(mark.encode() in each.read_bytes() for each in index_of(settings).parent.glob("se*"))


@virtual_time
async def test_forget_leaves_no_byte_in_the_index(with_vault):
    settings = with_vault()
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("room", "hello", user="bob")
        await runtime.ask("room", "a 𐌰𐌱 secret", user="eve")
        for n in range(10):
            await runtime.ask(f"other {n}", "hello")
        await runtime.ask("eve", "a 𐌲𐌳 secret")
        await anyio.sleep(60)
        assert holds(settings, "𐌰")
        assert holds(settings, "𐌲")

        await runtime.forget("eve")

        assert not holds(settings, "𐌰")
        assert not holds(settings, "𐌲")
        await runtime.ask("next", "hi")  # It takes the number of the one that went.
        assert await keys(runtime, contains="secret") == await keys(runtime, user="eve") == []
        assert len(await keys(runtime, contains="hello")) == 11


@virtual_time
async def test_what_retention_drops_is_not_found_and_leaves_the_index_within_the_hour(with_vault):
    settings = with_vault(retention_count=1)
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("ann", "𐌰𐌱𐌲 bye")
        await anyio.sleep(60)
        await runtime.ask("ann", "second bye")
        await runtime.wait_settled()
        assert await keys(runtime, contains="𐌰𐌱𐌲") == []
        assert holds(settings, "𐌰")
        await anyio.sleep(3600)
        assert not holds(settings, "𐌰")
        assert await keys(runtime, contains="second") == ["ann"]


@virtual_time
async def test_a_migrated_journal_is_searchable(with_vault):
    settings = with_vault()
    restore("format_1.sql", settings)
    async with open_runtime(settings, responder=obey) as runtime:
        (found,) = await runtime.conversations(contains="re CAFE")
        assert (found.key, found.title) == ("ann", "Milk")
        assert found in await runtime.conversations(user="ann", open=False)


@pytest.mark.parametrize("mishap", ["removed", "garbled", "cut", "restored"])
@virtual_time
async def test_an_index_that_does_not_fit_the_journal_is_made_again(with_vault, tmp_path, mishap):
    settings = with_vault()
    index, journal = index_of(settings), index_of(settings).with_name("journal.sqlite3")
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("ann", "apples")
    shutil.copy(journal, tmp_path / "backup")
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("ann", "pears")
        assert await keys(runtime, contains="pears") == ["ann"]
    assert not journal.with_name("journal.sqlite3-wal").exists()
    if mishap == "removed":
        index.unlink()
    elif mishap == "restored":
        shutil.copy(tmp_path / "backup", journal)
    else:
        index.write_bytes(b"nonsense" * 999 if mishap == "garbled" else index.read_bytes()[:9000])
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.ask("ann", "plums")
        await runtime.ask("ann", "more")
        assert await keys(runtime, contains="apples") == ["ann"]
        assert await keys(runtime, contains="plums") == ["ann"]
        assert await keys(runtime, contains="pears") == ["ann"] * (mishap != "restored")


@real_time
async def test_turns_go_on_while_a_search_waits(with_vault):
    settings = with_vault()
    async with open_runtime(settings, responder=obey) as runtime:
        await runtime.conversations(contains="anything")
        with closing(sqlite3.connect(index_of(settings))) as other:
            other.execute("BEGIN EXCLUSIVE")
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: runtime.conversations(contains="hello"))
                for _ in range(3):
                    assert (await runtime.ask("ann", "hello")).text == "re hello"
                other.rollback()
