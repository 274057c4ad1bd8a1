"""The receiver daemon, which joins a source, the front end and the link."""
