"""The benchmark behind tools/bench."""
