import sys

import pytest

from sa_agent import Agent, ConfigError, Storage

YAML = """
storage:
  agents: [café]
  providers:
    - type: sql
      url: sqlite:///${FOLDER}/store.db
      pool_size: ${POOL}
    - {type: text_file, path: "${FOLDER}/log.txt", agents: [other]}
"""
TOML = """
[storage]
agents = ["café"]

[[storage.providers]]
type = "sql"
url = "sqlite:///${FOLDER}/store.db"
pool_size = "${POOL}"

[[storage.providers]]
type = "text_file"
path = "${FOLDER}/log.txt"
agents = ["other"]
"""


@pytest.mark.parametrize(
    ("name", "content"), [("a.YML", YAML), ("a.toml", TOML)], ids=["yaml", "toml"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_the_same_however_it_was_saved(tmp_path, monkeypatch, name, content, encoding):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.setenv("POOL", "2")
    (tmp_path / name).write_bytes(f"\n{content}\n\n".replace("\n", "\r\n").encode(encoding))
    storage = Storage.from_file(tmp_path / name)
    for agent in "café", "other":
        Agent(name=agent, storage=storage).add([{"role": "user", "text": "hi"}])
    assert [message.agent for message in storage.messages()] == ["café"]
    assert ((tmp_path / "store.db").exists(), (tmp_path / "log.txt").exists()) == (True, False)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", "storage: {providers: [{type: sql, ulr: x}]}", r"providers\[0\]\.ulr.*'url'"),
        (
            "a.yaml",
            "storage: {providers: [{type: sql, pool_size: many}]}",
            r"\[0\]\.pool_size.*integer",
        ),
        ("a.yaml", "storage: {providers: [{type: memory}, {type: mongo}]}", r"\[1\]\.type must be"),
        ("a.yaml", "storage: {providers: [{path: a.json}]}", r"\[0\] needs a type"),
        ("a.yaml", "storage: {providers: [{store: mine}]}", r"\[0\]\.store needs write"),
        ("a.yaml", "storage: {providers: [{type: file, pth: a}]}", "Did you mean 'path'"),
        ("a.yaml", "storage: {providers: [{type: sql, pool_size: '5'}]}", "valid integer"),
        ("a.yaml", "storage: {providers: [{type: file}]}", r"\[0\] needs path"),
        (
            "a.yaml",
            "storage: {providers: [{type: file, path: a.csv}]}",
            r"\[0\] \(file\) needs a path",
        ),
        (
            "a.yaml",
            "storage: {providers: [{type: sql, url: 'x//:hunter2'}]}",
            "url that SQLAlchemy",
        ),
        (
            "a.yaml",
            "storage: {providers: [{type: text_file, path: a, template: '{{ txt }}'}]}",
            "'txt'",
        ),
        ("a.yaml", "storage: {providers: sql}", "providers must be a list"),
        ("a.yaml", "storage: {agents: Ticket}", r"storage\.agents.*list"),
        ("a.yaml", "storage: {log_message: no}", "Did you mean 'log_messages'"),
        ("a.yaml", "storage: {filter_mode: or}", r"storage\.filter_mode"),
        ("a.yaml", "storage: {default_provider: redis}", "no store 'redis'"),
        ("a.yaml", "storage: {agents: ['${UNSET_VARIABLE}']}", r"agents\[0\].*UNSET_VARIABLE"),
        ("a.yaml", "storage: {provider: []}", "Did you mean 'providers'"),
        ("a.yaml", "storage:\n  agents: []\n  agents: []", "line 3 is there twice"),
        ("a.yaml", "storage: {default_provider: ${NAME}}", "try quotes"),
        ("a.yaml", "providers: []", "no `storage` table"),
        ("a.yaml", "storage:\n  url: [hunter2", "line"),
        ("a.yaml", "[" * 100_000, "nest"),
        ("a.yaml", LAUGHS, "aliases"),
        ("a.yaml", "#" * 1_000_001, "1,000,000 bytes"),
        ("a.toml", "a = " + "[" * 100_000, "nested"),
        ("a.toml", "[storage", "Expected"),
        ("a.ini", "", "must end in"),
    ],
    ids=range(28),
)
def test_a_mistake_names_its_file_and_its_place_and_no_secret(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(ConfigError, match=cause) as caught:
        Storage.from_file(tmp_path / name)
    assert (name in str(caught.value), "hunter2" in str(caught.value)) == (True, False)


@pytest.mark.parametrize(
    ("module", "provider", "extra"),
    [
        ("redis", {"type": "redis"}, "redis"),
        ("yaml", {"type": "file", "path": "a.yaml"}, "yaml"),
        ("jinja2", {"type": "text_file", "path": "a", "template": "x"}, "jinja"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, provider, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf"sa-agent\[{extra}\]"):
        Storage([provider])
