"""Give, and measure, the settings that make two engine runs comparable."""
