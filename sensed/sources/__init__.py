"""Dongles, rtl_tcp and recordings, as blocks of samples with a sample index."""
