"""Pure functions that say whether answers are right. They know no engine and no check."""
