class TwinError(Exception):
    """No twin can be made. The message has the cause and the remedy."""
