"""Guards stop a job that goes wrong without raising. They know no framework. docs/guards.md describes each."""
