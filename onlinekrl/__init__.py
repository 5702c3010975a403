"""Controllers learned online with kernel methods."""
