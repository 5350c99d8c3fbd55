"""Files to columns of numbers, a block at a time.

`source` opens a file of any format as a `Table` of cells; `reader` turns the cells into numbers, labels and times.
"""
