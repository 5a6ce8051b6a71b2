"""The part that runs in every process of the tree.

A child loads this folder by its path and under another name, so it needs no installation of
entrypoint-fakes. That happens while the interpreter starts: import nothing from the parent package
here, and nothing at module level that a bare interpreter has not loaded or that is not tiny.
"""
