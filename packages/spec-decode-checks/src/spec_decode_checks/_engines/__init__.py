"""Whatever talks to an engine. A new one is one folder in `offline` or `servers`.

Its driver.py has the class `DRIVER`, params.py its words for a request, and script.py its part of
a reproducer.
"""
