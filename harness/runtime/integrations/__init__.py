"""Every reach into a library's private parts, one file for each library. tests/integrations runs each against it."""
