"""Each folder speaks to one kind of server."""
