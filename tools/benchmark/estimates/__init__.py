"""Figures for machines that are not at hand: many cores, and Arm's."""
