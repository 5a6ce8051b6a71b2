"""Each public module speaks to one kind of server."""
