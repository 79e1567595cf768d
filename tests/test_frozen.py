import pickle
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime

import pytest

from smarthole_actors import Delta, Message, MessageAdded, Reply
from smarthole_actors.frozen import quick_constructor

NOON = datetime(2026, 2, 5, 12, tzinfo=UTC)
MESSAGE = ("m1", "user", "hi", NOON)


@pytest.mark.parametrize(
    ("kind", "values", "named"),
    [
        (Message, MESSAGE, {}),
        (Message, MESSAGE, {"status": "failed", "error": "no"}),
        (MessageAdded, ("k", "c", NOON, Message(*MESSAGE)), {}),
        (Delta, ("k", "c", NOON, "piece"), {"cursor": "7.1"}),
        (Reply, ("k", "c", NOON, "ann", ("m1",), "hello", (), "complete"), {}),
    ],
)
def test_a_quickly_made_record_is_the_ordinary_one(kind, values, named):
    quick, ordinary = quick_constructor(kind)(*values, **named), kind(*values, **named)
    assert type(quick) is kind
    assert (quick, hash(quick), repr(quick)) == (ordinary, hash(ordinary), repr(ordinary))
    assert pickle.loads(pickle.dumps(quick)) == ordinary
    with pytest.raises(FrozenInstanceError):
        quick.at = None
