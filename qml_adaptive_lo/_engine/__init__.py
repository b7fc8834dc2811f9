"""The matrix engine: from branches to a normalised matrix, and its derivatives back."""
