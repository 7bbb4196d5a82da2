"""The parts of a rank that need Paddle and paddlenlp."""
