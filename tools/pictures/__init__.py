"""The pictures behind tools/plot."""
