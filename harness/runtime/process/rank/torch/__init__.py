"""The parts of a rank that need torch and transformers."""
