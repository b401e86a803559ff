"""The UCI Air Quality file: find or download it, and read it as published or as re-saved."""

import io
import os
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

# In a notebook, pooch's import asks for progress widgets that we never use.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import pooch

URL = "https://archive.ics.uci.edu/static/public/360/air+quality.zip"
FILE_NAME = "AirQualityUCI.csv"
WORKBOOK_NAME = "AirQualityUCI.xlsx"
SHA256 = "13277ae5d8581e80b7be09d47c7d3d06fe9b8e957078f2cf6e859f955e62f996"
TIMEOUT_SECONDS = 5
LOCAL_FOLDER = Path("data", "air_quality")

MISSING_VALUE = -200
MAX_BYTES = 50_000_000  # the published file has 785,065

# Our name for each column, by its heading as `_column_name` simplifies it.
COLUMN_NAMES = {
    "date": "date",
    **dict.fromkeys(["time", "hour", "datetime", "timestamp"], "hour"),
    **dict.fromkeys(["c6h6", "benzene"], "C6H6"),
    **dict.fromkeys(["t", "temperature"], "T"),
    **dict.fromkeys(["rh", "relativehumidity"], "RH"),
    **dict.fromkeys(["ah", "absolutehumidity"], "AH"),
    **{name.lower(): name for name in ["CO", "NMHC", "NOx", "NO2"]},
}

TIME_OF_DAY = re.compile(
    r"""^(?:.*[ T])?                   # perhaps a date first
    (?P<hour>\d\d?)
    (?: [:.]\d\d[:.]\d\d | :\d\d       # 18.00.00, 18:00:00, 18:00
      | [.,]00? )?                     # 18.00, but not 0.75, a spreadsheet's share of a day
    \ ?(?P<half>[AP]M)?
    (?: Z | (?<=:\d\d)[+-]\d\d:\d\d )?   # a time zone, whose clock is kept
    $""",
    re.VERBOSE,
)


def find_air_quality(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the file to read: `path`, or else a local copy, or else the verified download."""
    if path is not None:
        path = Path(path).expanduser()
        if file := (path if path.is_file() else _file_in(path)):
            return file
        raise _not_found(f"{path} is neither a file nor a folder with {FILE_NAME} in it.")

    folders = [LOCAL_FOLDER]
    if shared := os.environ.get("GPBO_DATA"):
        folders.insert(0, Path(shared).expanduser() / "air_quality")
    for folder in folders:
        if file := _file_in(folder):
            return file

    try:
        # The checksum is the extracted file's, since an archive can be repacked.
        cached = pooch.retrieve(
            URL, f"sha256:{SHA256}", FILE_NAME, pooch.os_cache("gpbo"), downloader=_download
        )
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        searched = " or ".join(map(str, folders))
        problem = f"{FILE_NAME} is not in {searched}, and was not downloaded: {error}"
        raise _not_found(problem) from error
    return Path(cached)


def _file_in(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in folder.glob("*")}
    return files.get(FILE_NAME.lower()) or files.get(WORKBOOK_NAME.lower())


def _download(url: str, destination: str, cache: pooch.Pooch | None) -> None:
    """A pooch downloader that keeps only the CSV file of the archive."""
    if os.environ.get("GPBO_OFFLINE", "") not in ("", "0"):
        raise ConnectionError("GPBO_OFFLINE is set.")
    download = io.BytesIO()
    pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, download, cache)
    with zipfile.ZipFile(download) as archive:
        Path(destination).write_bytes(archive.read(FILE_NAME))


def _not_found(problem: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"{problem}\nGet {URL}, unzip it, and put {FILE_NAME} in {LOCAL_FOLDER}{os.sep} under the "
        "working directory, or pass its path to load_air_quality."
    )


def read_columns(file: Path, names: Sequence[str]) -> pd.DataFrame:
    """Return the named columns as floats, with NaN for missing values, indexed by line number."""
    try:
        cells = _records(_read_cells(file), names)
        return pd.DataFrame(
            {name: (_hours if name == "hour" else _numbers)(cells[name]) for name in names}
        )
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {file}: {error}") from error


def _read_lines(file: Path) -> list[str]:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES // 10**6} MB, and the real file is under 1 MB.")
    if file.suffix.lower() == ".xlsx":
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, engine="openpyxl")
        text = max(sheets.values(), key=len).to_csv(header=False, index=False)
    else:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    # The published lines end in empty fields, and spreadsheets add or drop more of them.
    return [line.rstrip(";,\t ") for line in unicodedata.normalize("NFKC", text).splitlines()]


def _read_cells(file: Path) -> pd.DataFrame:
    """Return the text below the header, under our column names, indexed by line number."""
    lines = _read_lines(file)
    if not any(lines):
        raise ValueError("it is empty.")
    header = _header_position(lines)
    lines[header] = re.sub(r"\(.*?\)", "", lines[header])  # a comma in a unit is no separator
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=None,
            engine="python",
            header=None,
            dtype=str,
            skiprows=header,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"a row has more fields than the header, or an unclosed quote ({error}). Decimal "
            "commas in a comma-separated file do that: save it with semicolons or decimal points."
        ) from error
    cells.columns = _column_names(list(cells.iloc[0].fillna("")))
    cells.index += header + 1
    return cells.iloc[1:]


def _header_position(lines: list[str]) -> int:
    """Find the header below any titles: it is the first line that names two of the columns."""
    for position, line in enumerate(lines):
        names = {_column_name(field) for field in re.split(r"[;,\t]", line)} - {""}
        if len(names) >= 2 and "\0" not in line:
            return position
    raise ValueError(
        "no line names columns such as Time and C6H6(GT). The file must be an .xlsx workbook, or "
        "UTF-8 text (not UTF-16, not zipped) with semicolons, commas or tabs between its fields."
    )


def _column_names(headings: list[str]) -> list[str]:
    """Name each column. The hour comes from Time if there is one, or else from the date."""
    names = [_column_name(heading) for heading in headings]
    plain = [heading.strip().lower() for heading in headings]
    if "time" in plain:
        return ["" if text == "hour" else name for text, name in zip(plain, names, strict=True)]
    return names if "hour" in names else ["hour" if name == "date" else name for name in names]


def _column_name(heading: str) -> str:
    """Return our name for a heading such as CO(GT), co_gt or T (°C), or "" for any other."""
    simplified = re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", heading.lower())
    return COLUMN_NAMES.get(simplified.removesuffix("gt"), "")


def _records(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Keep the named columns, and the rows with a date or a time: not units, totals or notes."""
    found = list(cells.columns)
    if missing := [name for name in names if name not in found]:
        headings = ", ".join("Time" if name == "hour" else name for name in missing)
        raise ValueError(f"its header has no column for {headings}.")
    if repeated := [name for name in names if found.count(name) > 1]:
        raise ValueError(f"its header has several columns for {', '.join(repeated)}: keep one.")
    stamps = cells.loc[:, cells.columns.isin(["date", "hour"])]
    if not stamps.empty:
        cells = cells[stamps.fillna("").sum(axis="columns").str.contains(r"\d")]
    if cells.empty:
        raise ValueError("it has a header but no records.")
    return cells[list(names)]


def _numbers(cells: pd.Series) -> pd.Series:
    text = cells.str.replace(" ", "").str.replace("−", "-")
    if cells.name in ("NMHC", "NOx"):
        # Only these two pass 1000, and both stay between 2 and 2000: 1,189 is never a fraction.
        text = text.str.replace(r"^1[.,](?=\d{3}\b)", "1", regex=True)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    _refuse_unread(cells, np.isfinite(numbers), f"a number (or {MISSING_VALUE} for none)")
    return numbers.mask(numbers == MISSING_VALUE)


def _hours(cells: pd.Series) -> pd.Series:
    parts = cells.str.strip().str.upper().str.extract(TIME_OF_DAY)
    hours = parts["hour"].astype(float)
    _refuse_unread(cells, hours <= 24, "a time of day, such as 18.00.00, 18:00 or 6:00 PM")
    on_12_hour_clock = hours % 12 + 12 * (parts["half"] == "PM")
    return hours.where(parts["half"].isna(), on_12_hour_clock) % 24


def _refuse_unread(cells: pd.Series, was_read: pd.Series, expected: str) -> None:
    unread = cells[cells.notna() & ~was_read]
    if not unread.empty:
        raise ValueError(
            f"line {unread.index[0]} has {unread.iloc[0]!r} for {cells.name}, which is not "
            f"{expected}. That column has {len(unread)} such values."
        )
