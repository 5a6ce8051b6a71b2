"""Plain data. Nothing here imports from the rest of the package."""

# The keys that these fields have in recordings.
STORED_NAMES = {
    "workload": "effort",
    "scenario_runs": "episodes",
    "bias_margin": "nudge",
    "tokenized": "spelling",
    "semantics": "dialect",
    "differs_from_vllm": "own_meanings",
}
