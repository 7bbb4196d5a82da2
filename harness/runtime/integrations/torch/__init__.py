"""All that we know of torch, private parts too. Its size makes it a folder, with a file for each area."""
