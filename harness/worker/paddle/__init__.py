"""The worker's side of Paddle and paddlenlp."""
