"""Proofs that no attack can break an example."""
