"""Channeliser, noise model and wavelet transform: arrays in and out, no I/O."""
