"""Files to columns of numbers, a block at a time.

`source` opens a file of any format as a `FileTable` of cells; `reader` turns the cells into numbers, labels and times.
For CSV, `lines` cuts the text, and `dialects`, `header`, `second_tables` and `totals` decide which rows are the table.
`cells`, `decimals`, `labels` and `times` decide what a cell means, and `fingerprints` hashes the content for resuming.

Libraries undo the containers and encodings. This package decides only which rows are the table and what a cell means,
and where a file can be read two ways it stops and names the option that settles it.
"""
