"""Turn replicates into intervals and p-values."""
