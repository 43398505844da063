"""The plan of a scoring job and the one scorer that carries it out."""
