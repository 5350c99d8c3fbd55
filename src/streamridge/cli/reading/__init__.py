"""Files to columns of numbers, a block at a time.

`source` opens a file of any format as a `FileTable` of cells; `reader` turns the cells into numbers, labels and times.
Libraries undo the containers and encodings. This package decides only which rows are the table and what a cell means,
and where a file can be read two ways it stops and names the option that settles it.
"""
