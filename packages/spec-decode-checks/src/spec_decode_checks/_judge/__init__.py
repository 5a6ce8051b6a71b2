"""From recordings to a verdict. Nothing here talks to an engine or a terminal."""
