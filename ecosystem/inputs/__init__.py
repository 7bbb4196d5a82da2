"""Scripts that write tiny inputs into the working folder. They run in the environment of the program."""
