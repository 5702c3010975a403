"""The learners: small classes that check input, own one state, and call the compiled core."""
