"""A script that shows a finding with the engine alone, and an issue to go with it."""
