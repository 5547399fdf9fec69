"""Quota data: the Runic app's snapshot, our own readings, and the reports made of both."""
