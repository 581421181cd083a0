"""The functions that fit one model: `fit`, paths, cross-validation and `loss`."""
