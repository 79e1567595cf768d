import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.masking import MASK, mask_json, mask_secrets

# Put together here, so that no scanner takes this file for a leak.
BODY = "Madeup0" * 6
ISSUED = [
    *(prefix + BODY for prefix in ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_"]),
    *(prefix + BODY for prefix in ["github_pat_", "glpat-", "xoxb-12-", "AIza", "gsk_", "npm_"]),
    "AKIA" + "MADEUP00" * 2,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"123456789:AA{BODY}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\nab==\n-----END RSA PRIVATE KEY-----",
    f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY}",
]


@pytest.mark.parametrize("secret", ISSUED)
@pytest.mark.parametrize("around", ["{}", "Use {}, please.", '{{"a": "x\\n{}"}}', "钥匙{}。"])
def test_a_secret_is_known_by_its_form(secret, around):
    assert mask_secrets(around.format(secret)) == around.format(MASK)


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("postgres://ann:{}@db.example/app", "p@ss:w0rd"),
        ("redis://:{}@localhost", "swordfish"),
        ("Authorization: Basic {}", "YW5uOnB3"),
        ("-H 'authorization: Bearer {}' -v", "abcdef"),
        ("curl -s -u ann:{} example.org", "swordfish"),
        ("https://example.org/?api_key={}&page=2", "0a1b2c3d4e5f"),
        ("https://hooks.slack.com/services/{}", "T0/B0/abc"),
        ("export AWS_SECRET_ACCESS_KEY={}", "wJalr/K7MDENG+bPxRfiCY"),
        ("DB_PASSWORD={} ./run", "swordfish"),
        ('{{"password": "{}", "user": "ann"}}', "correct horse"),
        ('"{{\\"token\\": \\"{}\\"}}"', "0a1b2c3d4e5f"),
        ("**Password:** {}", "hunter2"),
        ("Remember that my password is {}.", "swordfish"),
        ("My password is {} and I like tea", "Tr0ub4dor&3"),
        ("The password for the staging database is {}", "hunter2!"),
        ("I changed my password to '{}' today", "open sesame"),
        ("log in with --password {} now", "hunter2"),
        ("Mi contraseña es {}", "gato1234"),
        ("我的密码是{}。", "abc12345"),
        ("my API key is {}.", "0a1b2c3d4e5f"),
        ("401, bad token {}", "0a1b2c3d4e5f"),
        ("My PIN is {}", "4821"),
        ("My wifi password is {}.", "correct horse battery staple"),
        ("the password's {}", "hunter2"),
        ("Use the key {}", "0a1b2c3d4e" * 3),
        ("mysql -uroot -p{} shop", "hunter2"),
        ("<password>{}</password>", "swordfish"),
        ("Cookie: {}", "session=0a1b2c"),
        ("https://{}@example.org/r.git", "0a1b2c3d4e" * 3),
        ("token={} ok", "0a1b" * 200),
    ],
)
def test_a_secret_is_known_by_its_place_or_its_name(around, secret):
    assert mask_secrets(around.format(secret)) == around.format(MASK)
    assert mask_secrets(around.format(MASK)) == around.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "I forgot my password. The password is wrong. My password is stored in a manager.",
        "The key is telegram:12345678, and the password is being changed weekly.",
        r"The password is '\[masked\]'",
        "Error: invalid password: please try again",
        "The token is expired, and the token limit is 128000. max_tokens=4096",
        "The secret is patience. The key is to practise.",
        "Set OPENAI_API_KEY=$KEY or api_key=os.environ['KEY'], or password: <yours>",
        "pip install sk-learn-compatible-estimators for task-0123456789abcdef0123",
        "commit 599d27c0a1b2c3d4e5f60718293a4b5c6d7e8f90, id 0b9f6c1e-7a52-4c1d-9f0e-3d2b1a098765",
        "https://example.org:8080/a@b and ssh://git@example.org and ann@example.org",
        "Pin 2 notes. A password of 12 characters. The bearer of bad news. Token 2026-01-02",
        "reservation ZFA04Y of user mia_li_3668, paid with credit_card_4421486",
    ],
)
def test_ordinary_text_stays(text):
    assert mask_secrets(text) == text


def test_json_is_masked_by_form_and_by_field():
    value = {"url": "/a", "headers": [{"X-Api-Key": "0a1b2c3d4e"}], "password": "cat", "n": 1}
    assert mask_json(value | {"note": ISSUED[0], "sort_key": "name"}) == {
        "url": "/a",
        "headers": [{"X-Api-Key": MASK}],
        "password": MASK,
        "n": 1,
        "note": MASK,
        "sort_key": "name",
    }


PIECES = ["password", "token", " is ", ": ", "=", " ", "\n", "hunter22", "://a:", "@b", *ISSUED[:2]]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_masked_json_is_still_json(text):
    assert isinstance(json.loads(mask_secrets(json.dumps({"text": text})))["text"], str)
