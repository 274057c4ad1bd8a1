"""Each event's samples, saved as SigMF."""
