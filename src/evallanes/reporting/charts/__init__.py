"""Renders charts as SVG that is narrow enough to be readable on a phone."""
