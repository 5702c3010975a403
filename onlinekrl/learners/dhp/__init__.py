"""Kernel true online dual heuristic programming. Start at `critic`; `rules.advance` is one step."""
