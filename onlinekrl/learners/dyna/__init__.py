"""Planning on a learned model. `rules.advance` is one real step."""
