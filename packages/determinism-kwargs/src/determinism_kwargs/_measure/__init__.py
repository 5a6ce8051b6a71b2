"""Find out by experiment which settings are needed. Nothing here prints."""
