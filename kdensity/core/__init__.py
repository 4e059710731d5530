"""Formulas, the output format, adaptation and checks. Nothing here imports Keras."""
