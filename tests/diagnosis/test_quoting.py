import pytest

from diagnosis.tools.data.quoting import plain_outputs


@pytest.mark.parametrize(
    ("sql", "plain"),
    [
        ("SELECT pid, query, a.* FROM pg_stat_activity a WHERE query LIKE '%x%' ORDER BY length(query)", None),
        ("SELECT pid, left(query, 60) AS query FROM pg_stat_activity", None),
        ("SELECT pid, split_part(query, chr(39), 2) AS v FROM pg_stat_activity", {"pid"}),
        ("SELECT pid, substr(a.QUERY, 40) AS query FROM pg_stat_activity a", {"pid"}),
        ("SELECT pid, split_part(a::text, chr(39), 2) FROM pg_stat_activity a", {"pid"}),
        ("SELECT attname, unnest(most_common_vals::text::text[]) FROM pg_stats", {"attname"}),
        ("SELECT pid, v FROM (SELECT pid, substr(query, 40) AS v FROM pg_stat_activity) s", set()),
        ("SELECT word FROM pg_stat_activity, regexp_split_to_table(query, chr(39)) AS word", set()),
        ("SELECT 'a' AS v UNION SELECT substr(query, 40) FROM pg_stat_activity", set()),
    ],
)
def test_an_output_that_is_cut_from_a_statement_or_a_sample_is_not_shown(sql, plain):
    assert plain_outputs(sql) == plain
