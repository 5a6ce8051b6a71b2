"""Which requests to send. Nothing here talks to an engine."""
