import pytest

from daemon.config import read_config_file, validate_config
from monitor.alerting.rules import configured_rules
from monitor.errors import UsageError

TARGET = '[[targets]]\nname = "prod"\ndsn = "postgresql://pgmedic:hunter2@127.0.0.1:1/shop"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        path = tmp_path / "pgmedic.toml"
        path.write_bytes(text.encode(encoding))
        return validate_config(read_config_file(path), "pgmedic.toml")

    return load


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('[server]\nlisen = "127.0.0.1:1"', 'server.lisen is not a known key: rename it "listen"'),
        (TARGET + 'admin_dns = "x"', 'targets[1].admin_dns is not a known key: rename it "admin_dsn"'),
        (TARGET.replace("dsn", "DSN"), 'rename it "dsn"'),
        ("[rules.LockQueue]\nabove = 5\nforr = 1", 'rename it "for"'),
        ("[rules.LockQeue]\nabove = 5", "LockQeue is not a default rule"),
        ('[rules.Mine]\nmetric = "conections"\nabove = 5', 'the nearest is "connections"'),
        ('[history]\nmax_age = "two weeks"', 'a duration such as "30s"'),
        ('[history]\nmax_age = "1M"', '"1M" could be minutes or months'),
        ('[rules.LockQueue]\nfor = "2 M 3d"', '"2 M" could be minutes or months'),
        ("[history]\nmax_age = true", 'a duration such as "30s"'),
        ('[history]\nmax_size = "1GB 500MB"', "one unit of bytes"),
        ('[history]\nmax_size = "1,5GB"', "no comma"),
        ('[history]\nmax_size = "8Gbit"', "one unit of bytes"),
        ("[fixes]\napply = true", "'none', 'safe' or 'all'"),
        (TARGET.replace("[[targets]]", "[targets]"), "[[targets]]"),
        (TARGET * 2, "two targets have the same name"),
        (TARGET.replace("hunter2", "a/hunter2"), "percent-encode"),
        ("state_dir = \u201c/tmp\u201d", "straight quotes"),
        ('[llm]\nbase_url = "http://127.0.0.1:1"\nmodel = "m"\napi_key_file = "absent"', "correct llm.api_key_file"),
    ],
)
def test_a_mistake_gets_one_sentence_with_advice(load, text, advice):
    with pytest.raises(UsageError) as raised:
        load(text)

    assert advice in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(TARGET.replace("\n", "\r\n"), "utf-8-sig") == load(TARGET)
    with pytest.raises(UsageError, match="save it again as UTF-8"):
        load(TARGET, "utf-16")


def test_relative_paths_start_from_the_file(load, tmp_path):
    config = load('state_dir = "state"\n[server]\ntoken_file = "token"')

    assert (config.state_dir, config.server.token_file) == (tmp_path / "state", tmp_path / "token")


def test_rules_are_changed_added_and_switched_off(load):
    config = load("""
        [rules.LockQueue]
        for = "1m30s"
        [rules.SlowQueries]
        enabled = false
        [rules.Busy]
        metric = "active_sessions"
        above = 40
        severity = "info"
    """)

    rules = {rule.name: rule for rule in configured_rules(config.rules)}
    assert (rules["LockQueue"].hold, rules["LockQueue"].severity) == (90, "critical")
    assert "SlowQueries" not in rules
    assert (rules["Busy"].metric, rules["Busy"].above, rules["Busy"].severity) == ("active_sessions", 40, "info")
