"""Parquet files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedpriv.data.readers.bounds import MAX_TABLE_BYTES, require_bytes, require_table
from fedpriv.data.readers.source import ReadError
from fedpriv.data.tables.frames import Frame
from fedpriv.data.tables.sheet import Sheet, tidy


def read_parquet(path: Path | Frame) -> Sheet:
    try:
        with path.open("rb") as file:
            layout = pq.read_metadata(file)
            require_table(layout.num_rows, layout.num_columns, path)
            groups = [layout.row_group(number) for number in range(layout.num_row_groups)]
            require_bytes(sum(group.total_byte_size for group in groups), MAX_TABLE_BYTES, path)
            schema = layout.schema.to_arrow_schema()
            # A nested column can unpack to any size, and is no feature; it is left unread.
            flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
            # As a dictionary, a long text that recurs takes its room only once.
            reader = pq.ParquetFile(file, read_dictionary=flat, pre_buffer=False)
            table = reader.read(columns=flat, use_threads=False)
            table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise ReadError(
            f"{path} is not a readable Parquet file ({error}). Save it again."
        ) from None
    # pandas stores its row numbers under such a name.
    kept = [at for at, name in enumerate(table.column_names) if not name.startswith("__index_lev")]
    return Sheet(
        title=str(path),
        names=tuple(tidy(table.column_names[at]) or f"(column {at + 1})" for at in kept),
        columns=tuple(table.column(at) for at in kept),
        row_numbers=np.arange(1, table.num_rows + 1),
        decimal=".",
        warnings=tuple(
            f"Column {name!r} of {path} holds lists or structures, and was left out."
            for name in schema.names
            if name not in flat
        ),
    )
