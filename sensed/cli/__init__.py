"""Arguments to settings, and one call."""
