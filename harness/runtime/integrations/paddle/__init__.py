"""Paddle and paddlenlp."""
