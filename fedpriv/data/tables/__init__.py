"""Tables: from CSV, TSV, Parquet or xlsx cells to typed columns."""
