"""Judges against people.

`labelled` gathers the labels and a judge's grades, `check` decides which count, and `concordance` turns them into
figures. `standing` is the brief of that for scoreboards, `tuning` improves a judge, and `raters` reads plain sequences.
"""
