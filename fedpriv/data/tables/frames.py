"""pandas DataFrames. Each is saved as Parquet in memory, so that it is read just as a file is."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedpriv.data.readers.bounds import require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.usercode.fingerprints import is_frame
from fedpriv.usercode.objects import names_object, object_of


@dataclass(frozen=True)
class Frame:
    """A DataFrame, with as much of a path's interface as the table readers use."""

    key: str
    content: bytes

    def open(self, mode: str) -> BytesIO:
        return BytesIO(self.content)

    def __str__(self) -> str:
        return f"the DataFrame in {self.key}"


def table_at(value: str, key: str) -> Path | Frame:
    """The file or DataFrame that the scenario's `key` gives."""
    if not names_object(value):
        return Path(value)
    import pyarrow.parquet as pq

    frame, title = object_of(value, key), Frame(key, b"")
    if not is_frame(frame):
        raise ReadError(f"a {type(frame).__name__} is no table. Pass a pandas DataFrame.")
    if frame.empty:
        raise ReadError(f"{title} is empty. Check the filter that made it.")
    require_table(len(frame), len(frame.columns), title)
    columns = _columns(frame)
    table = pa.Table.from_arrays(
        [_as_array(column) for _, column in columns], [name for name, _ in columns]
    )
    repeated = {name for name in table.column_names if table.column_names.count(name) > 1}
    if repeated:
        raise ReadError(f"{title} has two columns named {min(repeated)!r}. Rename or drop one.")
    pq.write_table(table, content := BytesIO(), compression="none")
    return Frame(key, content.getvalue())


def _columns(frame: Any) -> list[tuple[str, Any]]:
    """A named index is a column, as it is in a saved file. An unnamed one only numbers the rows."""
    index = [
        (name, frame.index.get_level_values(at).to_series())
        for at, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    return [
        (" ".join(map(str, name)) if isinstance(name, tuple) else str(name), column)
        for name, column in (*index, *frame.items())
    ]


def _as_array(column: Any) -> pa.Array:
    """Mixed cells, intervals, periods and the like become the text that a CSV file would have."""
    try:
        array = pa.array(column, from_pandas=True)
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not isinstance(kind, pa.BaseExtensionType):
            return array
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        pass
    cells = zip(column, column.isna(), strict=True)
    return pa.array([None if is_missing else str(cell) for cell, is_missing in cells], pa.string())
