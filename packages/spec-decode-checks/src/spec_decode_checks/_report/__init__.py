"""From two recordings to a verdict, and from that to text, JSON and a page."""
