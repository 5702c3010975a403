"""The compiled parts of `TrueOnlineDHP`. `rules.advance` is one step."""
