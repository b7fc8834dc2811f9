"""Lemma 1 of the paper, evaluated with the permanents of The Walrus."""

from .backend import WalrusBackend
from .lemma import lemma1

__all__ = ["WalrusBackend", "lemma1"]
