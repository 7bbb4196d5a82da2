"""The only code that patches anything. An error of ours stops here."""
