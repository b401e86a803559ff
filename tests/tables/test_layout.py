import io

import pandas as pd
import pytest

from gpbo.tables.layout import check_layout


def check(text, **options):
    check_layout(pd.read_csv(io.StringIO(text), **options))


@pytest.mark.parametrize(
    ("text", "options", "fix"),
    [
        ("name;mass\na;1\nb;2", {}, "sep=';'"),
        ("name;mass\na;0,5\nb;1,25", {}, "sep=';'"),
        ("name;mass;price\na;0,5;1,5\nb;1,25;2,5", {}, "sep=';'"),
        ("name;mass, g\na;0,5\nb;1", {}, "sep=';'"),
        ("name\tmass\na\t1\nb\t2", {}, r"sep='\\t'"),
        ("name,mass\na,1\nb,2", {"sep": ";"}, "sep=','"),
    ],
)
def test_a_file_split_at_the_wrong_mark_is_refused(text, options, fix):
    with pytest.raises(ValueError, match=f"several columns in one.*{fix}"):
        check(text, **options)


@pytest.mark.parametrize("options", [{}, {"index_col": 0}, {"dtype": str}])
@pytest.mark.parametrize(
    "end",
    ["Total,7,60", "TOTAL: ,,60\n,,", "Grand total,9,9", "Total,7,\nd,1,1", "Sum,7,", "Mean,,20"],
)
def test_a_row_of_totals_is_refused(end, options):
    with pytest.raises(ValueError, match="sums up the other rows"):
        check("name,mass,price\na,1,10\nb,2,20\nc,4,30\n" + end, **options)


@pytest.mark.parametrize(
    "text",
    [
        "dose; mg\n1\n2",
        '"site, code",x\n"a, 1",1\n"b, 2",2',
        "pooling,width,depth\nmax,1,5\nmean,2,3\nsum,3,1",
        "brand,price\nShell,1\nTotal,2\nBP,4",
        "knee,age\npartial,60\npartial,70\ntotal,65",
        "knee,visits\npartial,1\ntotal,2\ntotal,3",
    ],
)
def test_tables_that_only_look_so_are_read(text):
    check(text)
