"""What observers tell the guards, one file for each family. A fact is plain data, since ranks exchange it."""
