"""What is computed on a resample: samples and schemes go in, and values come out."""
