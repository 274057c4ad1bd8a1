"""What the centre remembers: events, and totals for each minute and quarter of an hour."""
