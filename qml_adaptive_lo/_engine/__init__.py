"""From branches to probabilities, states, samples and kernel matrices, and derivatives back."""
