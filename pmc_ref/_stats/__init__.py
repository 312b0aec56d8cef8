"""The statistical rules that the samplers, the estimators and the oracle share, one to a file."""
