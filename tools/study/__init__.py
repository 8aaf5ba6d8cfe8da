"""A small study of the architecture variants. Run `python -m tools.study BCCD`."""
