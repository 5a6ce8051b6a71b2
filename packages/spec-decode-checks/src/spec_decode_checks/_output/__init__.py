"""A report for people: in a terminal and in a browser."""
