"""The papers' data sets, and the detectors that they compare BCAM-Net with."""
