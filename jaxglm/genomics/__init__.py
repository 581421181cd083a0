"""Genes with few samples, and scans of many candidate columns."""
