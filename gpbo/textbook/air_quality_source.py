"""Find the air-quality file on this computer, or download it once."""

import io
import os
import warnings
import zipfile
from pathlib import Path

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


def find_air_quality(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the file to read: `path`, or else a local copy, or else the verified download."""
    if path is not None:
        path = Path(path).expanduser()
        if path.is_file():
            return path
        if file := _file_in(path):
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
