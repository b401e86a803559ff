"""The loader on made-up records, laid out as the published file and as people re-save it."""

import datetime
import re

import pandas as pd
import pytest

from gp_data import load_air_quality
from gpbo.textbook import air_quality

PUBLISHED_LAYOUT = """\
Date;Time;CO(GT);PT08.S1(CO);NMHC(GT);C6H6(GT);NOx(GT);NO2(GT);T;RH;AH;;
01/02/2031;00.00.00;1,5;900;40;4,25;70;55;-3,5;60,5;0,125;;
01/02/2031;07.00.00;2;950;-200;6,5;80;65;10;61;0,5;;
01/02/2031;12.00.00;-200,0;975;60;7;85;66;11;62;0,625;;
01/02/2031;18.00.00;3,5;1000;1234;20,5;300;-200;12,5;45;1,125;;
;;;;;;;;;;;;
"""
EXPECTED_X = pd.DataFrame(
    [[0, 1.5, 40, 70, -3.5, 60.5, 0.125], [18, 3.5, 1234, 300, 12.5, 45, 1.125]],
    columns=["hour", "CO", "NMHC", "NOx", "T", "RH", "AH"],
    dtype=float,
)
EXPECTED_Y = pd.Series([4.25, 20.5], name="C6H6")


def each_row(text, change):
    return "\n".join(";".join(change(line.split(";"))) for line in text.splitlines())


def with_times(text, midnight, evening):
    return text.replace("00.00.00", midnight).replace("18.00.00", evening)


def saved(folder, text, encoding="utf-8"):
    file = folder / "air.csv"
    file.write_bytes(text.encode(encoding))
    return file


def assert_expected(loaded):
    pd.testing.assert_frame_equal(loaded[0], EXPECTED_X)
    pd.testing.assert_series_equal(loaded[1], EXPECTED_Y)


RESAVED = {
    "as published": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "commas": lambda text: text.replace(",", ".").replace(";", ","),
    "tabs": lambda text: text.replace(";", "\t"),
    "quoted decimal commas": lambda text: each_row(
        text, lambda row: [f'"{cell}"' for cell in row]
    ).replace(";", ","),
    "spaces": lambda text: text.replace(";", " ; "),
    "stray commas": lambda text: text.replace("\n", ",,,\n"),
    "no empty columns in the header": lambda text: text.replace("AH;;", "AH"),
    "reversed columns": lambda text: each_row(text, reversed),
    "index column": lambda text: each_row(text, lambda row: ["", *row]),
    "lower case": str.lower,
    "renamed": lambda text: text.replace("(GT)", "_GT").replace(";T;", ";Temperature (°C);"),
    "title": lambda text: "Benzene, hourly\nsep=;\n\n" + text,
    "units": lambda text: text.replace("\n", "\n;;mg/m3;;ug/m3;ug/m3;ppb;ug/m3;C;%;g\n", 1),
    "totals": lambda text: text + "Total;;1;2;3;4;5;6;7;8;9;;\n",
    "empty rows": lambda text: text.replace("\n", "\n\n  \n"),
    "empty for missing": lambda text: re.sub("-200(,0)?", "", text),
    "NA for missing": lambda text: re.sub("-200(,0)?", "NA", text),
    "typographic minus": lambda text: text.replace("-", "−"),
    "thousands comma": lambda text: text.replace("1234", "1,234"),
    "thousands point": lambda text: text.replace("1234", "1.234,0"),
    "thousands space": lambda text: text.replace("1234", "1\u00a0234"),
    "short times": lambda text: with_times(text, "0:00", "18.00"),
    "12-hour clock": lambda text: with_times(text, "12:00:00 AM", "6:00 pm"),
    "one timestamp": lambda text: text.replace("Date;Time", "Date_Time").replace("2031;", "2031 "),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_gives_the_same_table(tmp_path, form):
    assert_expected(load_air_quality(saved(tmp_path, RESAVED[form](PUBLISHED_LAYOUT))))


def test_a_windows_code_page_gives_the_same_table(tmp_path):
    text = PUBLISHED_LAYOUT.replace(";T;", ";T (°C);")
    assert_expected(load_air_quality(saved(tmp_path, text, "cp1252")))


def test_a_workbook_gives_the_same_table(tmp_path):
    table = pd.read_csv(saved(tmp_path, PUBLISHED_LAYOUT), sep=";", decimal=",").dropna(how="all")
    table["Date"] = datetime.datetime(2031, 2, 1)
    table["Time"] = [datetime.time(hour) for hour in (0, 7, 12, 18)]
    with pd.ExcelWriter(tmp_path / "air.xlsx") as workbook:
        pd.DataFrame({"Notes": ["none"]}).to_excel(workbook, sheet_name="About")
        table.to_excel(workbook, sheet_name="Data", index=False, startrow=2)
    assert_expected(load_air_quality(tmp_path / "air.xlsx"))


def test_rows_need_to_be_complete_only_in_the_chosen_inputs(tmp_path):
    X, y = load_air_quality(saved(tmp_path, PUBLISHED_LAYOUT), inputs=["NO2", "hour"])
    assert X.to_dict("list") == {"NO2": [55, 65, 66], "hour": [0, 7, 12]}
    assert list(y) == [4.25, 6.5, 7]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (";", ",", "more fields than the header"),
        ("4,25", "about 4", "line 2 has 'about 4' for C6H6"),
        ("20,5", "inf", "line 5 has 'inf' for C6H6"),
        ("18.00.00", "0.75", "line 5 has '0.75' for hour"),
        ("18.00.00", "31.00.00", "not a time of day"),
        ("NMHC(GT)", "other", "no column for NMHC"),
        ("NO2(GT)", "CO", "several columns for CO"),
        (";", "|", "no line names columns"),
        ("125;", "125;;7;", "more fields than the header"),
        (PUBLISHED_LAYOUT, "", "empty"),
        (PUBLISHED_LAYOUT.partition("\n")[2], "", "no records"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        load_air_quality(saved(tmp_path, PUBLISHED_LAYOUT.replace(old, new)))


def test_without_a_complete_record_the_empty_column_is_named(tmp_path):
    text = re.sub(";(40|60|1234);", ";-200;", PUBLISHED_LAYOUT)
    with pytest.raises(ValueError, match=r"no complete record.*NMHC 0"):
        load_air_quality(saved(tmp_path, text))


def test_a_file_that_is_far_too_large_is_refused(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(air_quality.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="over 50 MB"):
        load_air_quality(tmp_path / "huge.csv")


def test_the_real_file_agrees_with_pandas(data_dir):
    file = data_dir / "air_quality" / "AirQualityUCI.csv"
    table = pd.read_csv(file, sep=";", decimal=",", na_values=[-200])
    table["Time"] = pd.to_datetime(table["Time"], format="%H.%M.%S").dt.hour
    expected = table[["Time", "CO(GT)", "NMHC(GT)", "NOx(GT)", "T", "RH", "AH", "C6H6(GT)"]]
    X, y = load_air_quality(file)
    assert len(X) == 827
    assert X.join(y).to_numpy() == pytest.approx(expected.dropna().to_numpy(), rel=1e-14)


@pytest.mark.parametrize(
    "name",
    [
        "bom_commas_dashed_dates",
        "semicolons_decimal_points",
        "renamed_columns_us_dates",
        "stray_trailing_commas",
    ],
)
def test_copies_from_public_repositories_match_the_original(data_dir, tmp_path, name):
    lines = (data_dir / "air_quality" / "AirQualityUCI.csv").read_text().splitlines()
    expected_X, expected_y = load_air_quality(saved(tmp_path, "\n".join(lines[:241])))
    X, y = load_air_quality(data_dir / "air_quality_resaved" / f"{name}.csv")
    assert X.equals(expected_X) and y.equals(expected_y)


def test_the_broken_public_copy_is_refused(data_dir):
    with pytest.raises(ValueError, match="more fields than the header"):
        load_air_quality(data_dir / "air_quality_resaved" / "broken_unquoted_decimal_commas.csv")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(";T;", ";T (air, C);"),
        lambda text: text.replace("Date;Time", "Date").replace("2031;", "2031 "),
        lambda text: with_times(text, "00:00:00+01:00", "18:00:00Z"),
        lambda text: each_row(text, lambda row: [row[1][:2].replace("Ti", "hour"), *row]),
    ],
    ids=["comma in a unit", "timestamps under Date", "time zones", "a derived hour"],
)
def test_other_headings_and_timestamps_give_the_same_table(tmp_path, change):
    assert_expected(load_air_quality(saved(tmp_path, change(PUBLISHED_LAYOUT))))


def test_utf_16_is_named_as_the_cause(tmp_path):
    with pytest.raises(ValueError, match="not UTF-16"):
        load_air_quality(saved(tmp_path, PUBLISHED_LAYOUT, "utf-16"))
