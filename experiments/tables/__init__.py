"""The tables of `docs/results/`, from the files in `experiments/results/`.

A page marks a table with `<!-- table: name -->` on the line before it. The function `name`, in
the module named after the page, yields that table's header and then its rows.
"""
