"""Share device memory between all the pytest processes on a machine."""
