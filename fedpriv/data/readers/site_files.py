"""Find the files of a folder that holds one table or `.npz` file for each site."""

import re
from pathlib import Path

from fedpriv.data.readers.image_folders import has_pictures, subfolders
from fedpriv.data.readers.source import ReadError, natural_order
from fedpriv.scenario.schema import DataConfig

_DATA = re.compile(
    r"\.(csv|tsv|psv|tab|data|parquet|pq|xlsx|xlsm|npz|jsonl|ndjson)(\.gz)?$", re.IGNORECASE
)
_PERHAPS_DATA = re.compile(r"\.(txt|dat)(\.gz)?$", re.IGNORECASE)
_DOCUMENT = re.compile(r"read_?me|licen[cs]e|notes|citation|sums|requirements", re.IGNORECASE)


def site_files(folder: Path) -> list[Path]:
    """Nothing, if the folder has class folders of images."""
    if any(map(has_pictures, subfolders(folder))):
        return []
    files = [
        each
        for each in folder.iterdir()
        if each.is_file()
        and not each.name.startswith((".", "~$"))
        and (_DATA.search(each.name) or (_PERHAPS_DATA.search(each.name) and _is_table(each)))
    ]
    return sorted(files, key=lambda file: natural_order(file.name))


def _is_table(path: Path) -> bool:
    from fedpriv.data.tables.reading import read_sheet
    from fedpriv.data.tables.sheet import NoHeaderError

    if _DOCUMENT.search(path.name):
        return False
    try:
        sheet = read_sheet(path, DataConfig(path=str(path), repeated_columns="all"))
    except ReadError as error:
        return isinstance(error, NoHeaderError) and error.width > 1
    return len(sheet.names) > 1 and len(sheet.row_numbers) > 2
