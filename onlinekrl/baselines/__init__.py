"""The controllers that the papers compare with."""
