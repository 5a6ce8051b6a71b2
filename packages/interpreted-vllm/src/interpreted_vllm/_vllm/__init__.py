"""The platform, its worker and its attention."""
