"""Simulation of replicates, scoring of a method's output, and estimation of its risk from those scores."""
