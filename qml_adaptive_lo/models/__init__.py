"""Estimators built on the optics and the kernel."""
