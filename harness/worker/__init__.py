"""What runs inside a stack: Python 3.8 and the standard library, apart from the framework folders."""
