"""Run a test in a process of its own: `plugin` in the parent, `child` in that process."""
