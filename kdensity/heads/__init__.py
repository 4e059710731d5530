"""The formulas behind the heads, without Keras."""
