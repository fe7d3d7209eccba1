"""From files to sheets of cells: text tables, JSON and Parquet."""
